import {quantile} from 'simple-statistics';

/** Hungarian algorithm: returns the row assigned to each column in the minimum-cost matching. */
function solveAssignment(size, getCost) {
	const unassigned = size;
	const [rowPotential, columnPotential] = [new Float64Array(size + 1), new Float64Array(size + 1)];
	const rowByColumn = Array(size + 1).fill(unassigned);
	for (let row = 0; row < size; row++) {
		const slack = Array(size).fill(Number.POSITIVE_INFINITY);
		const predecessor = [];
		const visited = new Set();
		let column = unassigned;
		rowByColumn[unassigned] = row;
		while (rowByColumn[column] !== unassigned) {
			visited.add(column);
			const currentRow = rowByColumn[column];
			let minSlackColumn;
			for (let candidateColumn = 0; candidateColumn < size; candidateColumn++) {
				if (visited.has(candidateColumn)) continue;
				const reducedCost =
					getCost(currentRow, candidateColumn) - rowPotential[currentRow] - columnPotential[candidateColumn];
				if (reducedCost < slack[candidateColumn])
					[slack[candidateColumn], predecessor[candidateColumn]] = [reducedCost, column];
				if (minSlackColumn === undefined || slack[candidateColumn] < slack[minSlackColumn])
					minSlackColumn = candidateColumn;
			}
			const delta = slack[minSlackColumn];
			for (let candidateColumn = 0; candidateColumn < size; candidateColumn++) slack[candidateColumn] -= delta;
			for (const visitedColumn of visited) {
				rowPotential[rowByColumn[visitedColumn]] += delta;
				columnPotential[visitedColumn] -= delta;
			}
			column = minSlackColumn;
		}
		for (; column !== unassigned; column = predecessor[column]) rowByColumn[column] = rowByColumn[predecessor[column]];
	}
	return rowByColumn.slice(0, size);
}

/**
 * Computes the errors of reported request timings against the server's ground truth. Not every tool reports request
 * IDs, so requests are matched by minimum squared distance in TTFT and decode time. A constant error does not change
 * the matching. Errors with a spread of `spacingMs` or more can change it and are then underestimated, which `atLeast`
 * indicates. The first `skipped` served requests are matched but not counted.
 */
export function computeTimingErrors(reported, served, {spacingMs, skipped = 0}) {
	if (!reported.every(({ttftMs, decodeTokS}) => Number.isFinite(ttftMs) && decodeTokS > 0)) {
		throw new Error('some requests were reported without a TTFT or a decode rate');
	}
	const decodeSteps = served[0].tokens - 1;
	const reportedTimings = reported.map(({ttftMs, decodeTokS}) => [ttftMs, (decodeSteps / decodeTokS) * 1000]);
	const actualTimings = served.map(request => [
		request.firstTokenMs - request.firstByteMs,
		request.lastTokenMs - request.firstTokenMs,
	]);
	const getDifference = (row, column, axis) => reportedTimings[row][axis] - actualTimings[column][axis];
	const rows = solveAssignment(
		actualTimings.length,
		(row, column) => getDifference(row, column, 0) ** 2 + getDifference(row, column, 1) ** 2,
	);

	const pairs = rows.map((row, column) => [row, column]).slice(skipped);
	const differences = [0, 1].map(axis => pairs.map(([row, column]) => getDifference(row, column, axis)));
	const ttftMs = differences[0].map(Math.abs);
	const decodePercent = pairs.map(
		([row, column]) => Math.abs(actualTimings[column][1] / reportedTimings[row][1] - 1) * 100,
	);
	return {
		ttftP50Ms: quantile(ttftMs, 0.5),
		ttftP99Ms: quantile(ttftMs, 0.99),
		decodeP50Percent: quantile(decodePercent, 0.5),
		decodeP99Percent: quantile(decodePercent, 0.99),
		atLeast: differences.some(values => Math.max(...values) - Math.min(...values) >= spacingMs),
	};
}
