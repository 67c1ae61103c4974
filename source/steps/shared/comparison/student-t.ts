/**
 * P(|T| < t) for integer degrees of freedom, with angle = atan(t / √degrees): Abramowitz and Stegun, 26.7.3 and 26.7.4.
 */
function computeCentralProbability(angle: number, degrees: number): number {
	const sine = Math.sin(angle);
	const cosine = Math.cos(angle);
	const parity = degrees % 2;
	let term = parity ? cosine : 1;
	let total = 0;
	for (let power = parity; power <= degrees - 2; power += 2) {
		total += term;
		term *= (cosine * cosine * (power + 1)) / (power + 2);
	}
	return parity ? (2 / Math.PI) * (angle + sine * total) : sine * total;
}

/** Above this many degrees of freedom, the quantile is within about 1% of the normal quantile. */
const maxDegreesOfFreedom = 300;

/** Returns the value that Student's t exceeds with probability `tailProbability`. */
export function computeStudentQuantile(tailProbability: number, degreesOfFreedom: number): number {
	const degrees = Math.min(degreesOfFreedom, maxDegreesOfFreedom);
	let low = 0;
	let high = Math.PI / 2;
	while (high - low > 1e-10) {
		const middle = (low + high) / 2;
		if (computeCentralProbability(middle, degrees) < 1 - 2 * tailProbability) low = middle;
		else high = middle;
	}
	return Math.sqrt(degrees) * Math.tan(low);
}
