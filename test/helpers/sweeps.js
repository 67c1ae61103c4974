/** Number of seeded cases to run: `quick` in `npm test`, and `full` with `FULL_SWEEPS=1`, as in .ci/run. */
export const getSweepSize = ({quick, full}) => (process.env.FULL_SWEEPS ? full : quick);
