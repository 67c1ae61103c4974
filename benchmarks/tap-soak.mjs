// Soak test of the tap with disconnects, slow readers and server restarts. Verifies by hash that no byte is lost, and
// checks that no file written by the tap contains prompt text or an API key. Linux only.
import {createHash} from 'node:crypto';
import {once} from 'node:events';
import {mkdtempSync, readdirSync, readFileSync, rmSync} from 'node:fs';
import {Agent, request} from 'node:http';
import {tmpdir} from 'node:os';
import {join, resolve} from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {defaultBundle, startTurnscopeTap} from './tap-proxies.mjs';
import {buildChatBody, chatPath, formatFinalEvents, formatTokenEvent, startChatServer} from './tap-server.mjs';

const [minutes = '30', bundlePath = defaultBundle] = process.argv.slice(2);
const duration_ms = Number(minutes) * 60_000;
if (!(duration_ms >= 30_000)) {
	console.error('Usage: node benchmarks/tap-soak.mjs [MINUTES, at least 0.5] [BUNDLE]');
	process.exit(2);
}

const conversationCount = 16;
const turnsPerConversation = 24;
const restartInterval_ms = 12_000;
const downtime_ms = 500;
const responseTimeout_ms = 60_000;

/** Canary string included in every message, response, error and API key. */
const canary = 'quokka';

/** Test cases, assigned to requests round-robin. The list length is coprime with the conversation length. */
const testCases = [
	...Array(7).fill('plain'),
	'slow reader',
	'client hangs up',
	'server hangs up',
	'refusal',
	'chunked',
	'idle',
];

const computeHash = bytes => createHash('sha256').update(bytes).digest('hex');

/**
 * Client and server both derive the response from `id` and `testCase`. The response for a slow reader exceeds the
 * socket buffers.
 */
function buildResponseChunks(id, testCase) {
	if (testCase === 'refusal')
		return [JSON.stringify({error: {message: `Bad input: ${canary} ${id}, key sk-${canary}`}})];
	const padding = testCase === 'slow reader' ? 'é'.repeat(40_000) : '';
	const tokens = Array.from({length: 100}, (_, index) => formatTokenEvent(` ${canary} ${id}.${index} ✓${padding}`));
	return testCase.endsWith('hangs up') ? tokens : [...tokens, formatFinalEvents(1000, tokens.length)];
}

const failures = [];
const countsByCase = {};
const servedIds = new Set();
let openResponseCount = 0;
/** Odd while the server is down. */
let serverStateChanges = 0;

async function handleChat(incoming, response, chunks) {
	const {'x-id': id, 'x-plan': testCase, 'x-hash': sentHash} = incoming.headers;
	if (computeHash(Buffer.concat(chunks)) !== sentHash) failures.push(`The body of request ${id} changed on its way.`);
	if (servedIds.has(id)) failures.push(`Request ${id} reached the server twice.`);
	servedIds.add(id);
	openResponseCount++;
	response.on('close', () => openResponseCount--);
	const isRejected = testCase === 'refusal';
	response.writeHead(isRejected ? 400 : 200, {'content-type': isRejected ? 'application/json' : 'text/event-stream'});
	for (const chunk of buildResponseChunks(id, testCase)) {
		response.write(chunk);
		await sleep(2);
	}
	if (testCase === 'server hangs up') incoming.socket.destroySoon();
	else if (testCase !== 'client hangs up') response.end();
}

const agent = new Agent({keepAlive: true});

/** Resolves to the received status and bytes, and whether the response terminated normally. */
async function sendRequest(url, id, testCase, body) {
	const headers = {authorization: `Bearer sk-${canary}`, 'x-id': id, 'x-plan': testCase, 'x-hash': computeHash(body)};
	if (testCase === 'chunked') headers['transfer-encoding'] = 'chunked';
	const signal = AbortSignal.timeout(responseTimeout_ms);
	const clientRequest = request(url + chatPath, {method: 'POST', headers, agent, signal}).on('error', () => {});
	const [response] = await once(clientRequest.end(body), 'response');
	const chunks = [];
	response.on('error', () => {});
	response.on('data', chunk => {
		chunks.push(chunk);
		if (testCase === 'client hangs up') clientRequest.destroy();
		if (testCase === 'slow reader') setTimeout(() => response.resume(), chunks.length === 1 ? 1000 : 5);
		if (testCase === 'slow reader') response.pause();
	});
	await new Promise(resolveClose => response.on('close', resolveClose));
	signal.throwIfAborted();
	return {status: response.statusCode, bytes: Buffer.concat(chunks), isWhole: response.complete};
}

/** Returns a description of the defect in a response, or null. */
function findResponseDefect({status, bytes, isWhole: isComplete}, expected, testCase, overlappedRestart) {
	if (status === 502) return overlappedRestart ? null : `a 502 while the server was up: ${bytes}`;
	if (status !== (testCase === 'refusal' ? 400 : 200)) return `HTTP ${status}`;
	if (computeHash(bytes) !== computeHash(expected.subarray(0, bytes.length))) return 'other bytes than were sent';
	if (isComplete && testCase.endsWith('hangs up')) return 'a proper end to a reply that had none';
	if (!isComplete && (overlappedRestart || testCase === 'client hangs up')) return null;
	if (bytes.length < expected.length) return `${bytes.length} of ${expected.length} bytes`;
	return isComplete || testCase === 'server hangs up' ? null : 'no proper end';
}

let lastId = 0;

async function runConversation(url, deadline_ms) {
	let messages = [];
	while (Date.now() < deadline_ms) {
		const id = String(++lastId);
		const testCase = testCases[lastId % testCases.length];
		if (messages.length >= 2 * turnsPerConversation) messages = [];
		messages.push({role: 'user', content: `${canary} ${id} ✓ `.repeat(1000)});
		// Every fifth request changes the prompt prefix, so the tap has cache misses to diagnose.
		if (lastId % 5 === 0) messages[0].content = `${id} ${messages[0].content}`;
		const changesBefore = serverStateChanges;
		try {
			const response = await sendRequest(url, id, testCase, Buffer.from(buildChatBody(messages)));
			const overlappedRestart = changesBefore % 2 === 1 || serverStateChanges !== changesBefore;
			const defect = findResponseDefect(
				response,
				Buffer.from(buildResponseChunks(id, testCase).join('')),
				testCase,
				overlappedRestart,
			);
			if (defect) failures.push(`Request ${id} (${testCase}) got ${defect}.`);
			const kind = overlappedRestart ? 'met a restart' : testCase;
			countsByCase[kind] = (countsByCase[kind] ?? 0) + 1;
		} catch (error) {
			failures.push(`Request ${id} (${testCase}) failed: ${error.message}.`);
		}
		messages.push({role: 'assistant', content: `${canary} done`});
		await sleep(testCase === 'idle' ? 2000 : 100);
	}
}

const tempDirectory = mkdtempSync(join(tmpdir(), 'turnscope-tap-soak-'));
const searchedFiles = new Set();

function searchFiles() {
	for (const entry of readdirSync(tempDirectory, {recursive: true, withFileTypes: true}).filter(directoryEntry =>
		directoryEntry.isFile(),
	)) {
		const path = join(entry.parentPath, entry.name);
		searchedFiles.add(path);
		if (readFileSync(path).includes(canary)) failures.push(`${path} holds a prompt's text or a key.`);
	}
}

let {server, port, url: serverUrl} = await startChatServer(handleChat);

async function restartPeriodically(deadline_ms) {
	while (Date.now() + restartInterval_ms < deadline_ms) {
		await sleep(restartInterval_ms);
		serverStateChanges++;
		server.close().closeAllConnections();
		await sleep(downtime_ms);
		({server} = await startChatServer(handleChat, port));
		serverStateChanges++;
	}
}

const tap = await startTurnscopeTap(serverUrl, tempDirectory, resolve(bundlePath));
const deadline_ms = Date.now() + duration_ms;
await Promise.all([
	restartPeriodically(deadline_ms),
	...Array.from({length: conversationCount}, () => runConversation(tap.url, deadline_ms)),
]);
await sleep(2000);
if (openResponseCount > 0) failures.push(`${openResponseCount} hang-ups did not reach the server.`);
const {peakBytes} = tap.sample();

// Search twice: while the journal exists, and after the result is written.
searchFiles();
if (!tap.child.kill('SIGINT')) failures.push('The tap ended by itself.');
await tap.exited;
searchFiles();
if (searchedFiles.size === 0) failures.push('The tap saved no file.');

const caseSummaries = Object.entries(countsByCase).map(([kind, count]) => `${count} ${kind}`);
console.log(
	`${lastId} requests in ${minutes} minutes, with ${serverStateChanges / 2} restarts: ${caseSummaries.join(', ')}.`,
);
console.log(`Peak memory: ${Math.round(peakBytes / 1e6)} MB. Files searched: ${searchedFiles.size}.`);
console.log([`Problems: ${failures.length}.`, ...failures.slice(0, 20)].join('\n'));
if (failures.length === 0) rmSync(tempDirectory, {recursive: true});
process.exit(failures.length === 0 ? 0 : 1);
