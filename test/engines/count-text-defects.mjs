// Prints each response of generate-responses.mjs in which the detector finds a defect, then the counts by category.
// Usage: node count-text-defects.mjs responses.jsonl
import {readFileSync} from 'node:fs';
import {TextInspector} from '../../source/api/text/inspector.ts';

const responses = readFileSync(process.argv[2], 'utf8')
	.trim()
	.split('\n')
	.map(line => JSON.parse(line));
const countsByCategory = {};
for (const {seed, category, text, finish_reason} of responses) {
	countsByCategory[category] ??= {responses: 0, withHan: 0, flagged: 0, rejected: 0};
	const counts = countsByCategory[category];
	// llama.cpp returns an error for output that is not valid UTF-8.
	if (typeof text !== 'string') {
		counts.rejected++;
		continue;
	}
	const inspector = new TextInspector();
	inspector.content.add(text);
	const defects = inspector.finish([], finish_reason === 'stop');
	counts.responses++;
	if (/\p{Script=Han}/u.test(text)) counts.withHan++;
	if (defects.length === 0) continue;
	counts.flagged++;
	console.log(seed, defects.join(), JSON.stringify(text));
}
console.table(countsByCategory);
