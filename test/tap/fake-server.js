/**
 * Prefill rate of the fake server, in tokens per second. The template, prefix cache and agent in this file share no
 * code with the simulator.
 */

import {protocols} from '../../source/api/protocols/all-protocols.ts';
import {getMessageParts} from '../../source/api/protocols/conversation.ts';
import {writeRequest} from '../../source/api/protocols/protocol.ts';
import {createRandom} from '../../source/base/random.ts';
import {createMissAnalyzer} from '../../source/tap/misses/analyzer.ts';

export const prefillSpeed = 1000;

const vocabulary = 'the file a function returns value in module test with configuration of error { } 42 x'.split(' ');
export const generateProse = (random, length) => Array.from({length}, () => random.pickItem(vocabulary)).join(' ');

const getPartText = part =>
	part.type === 'tool_call' ? `${part.name} ${part.arguments}` : (part.text ?? part.content);
const isUserTextMessage = message =>
	message.role === 'user' && getMessageParts(message).some(part => part.type === 'text');

function renderTemplate({messages, tools = []}, {toolsFirst, dropsReasoning, hoistsSystem, stripsBilling}) {
	const lastUserTextIndex = messages.findLastIndex(isUserTextMessage);
	const isRendered = (part, index) => !(dropsReasoning && part.type === 'reasoning' && index < lastUserTextIndex);
	const renderPart = part =>
		stripsBilling ? getPartText(part).replace(/^x-anthropic-billing-header.*\n?/, '') : getPartText(part);
	const turns = messages.map((message, index) => {
		const parts = getMessageParts(message).filter(part => isRendered(part, index));
		return {role: message.role, text: `<${message.role}> ${parts.map(renderPart).join(' ')} <end> `};
	});
	const isLeadingSystemTurn = (turn, index) => turn.role === 'system' && (index === 0 || hoistsSystem);
	const joinTurns = selectedTurns => selectedTurns.map(turn => turn.text).join('');
	const systemText = joinTurns(turns.filter(isLeadingSystemTurn));
	const toolsText = tools.map(tool => `<tool> ${tool.name} ${tool.description} `).join('');
	const historyText = joinTurns(turns.filter((turn, index) => !isLeadingSystemTurn(turn, index)));
	return `${toolsFirst ? toolsText + systemText : systemText + toolsText}${historyText}<assistant> `;
}

/**
 * Creates a fake server connected to a miss explainer. Besides the template options, `settings` takes `block`,
 * `reportsBlockSize`, `checkpoint` (the checkpoint interval in tokens), `cacheOff`, `reportsCachedTokens`, `renders`
 * and `addsGenerationPrefix` (a token that the next prompt does not repeat).
 */
export function createFakeServer(settings = {}) {
	const {block = 16, checkpoint = 1, reportsHits = true, renders = true, engine = 'openai', limits} = settings;
	const tokenIds = new Map();
	const tokenizeText = text =>
		text
			.split(' ')
			.filter(Boolean)
			.map(word => tokenIds.get(word) ?? tokenIds.set(word, tokenIds.size).get(word));
	const renderPrompt = conversation =>
		renderTemplate(conversation, settings) + (settings.addsGenerationPrefix ? '<think> ' : '');
	const fakeServer = {now: 0, replicas: [[], []], replica: 0, renderCount: 0};

	async function renderRequest({api, body}) {
		fakeServer.renderCount++;
		const text = renderPrompt(protocols.find(({id}) => id === api).readRequest(body).conversation);
		return renders ? {text, tokens: tokenizeText(text)} : null;
	}

	const serverInfo = {
		engine,
		block_size: settings.reportsBlockSize ? block : null,
		prefix_caching: null,
		cached_reporting: null,
		...settings.info,
	};
	const explainer = createMissAnalyzer({
		server: serverInfo,
		render: renderRequest,
		clock: {now: () => fakeServer.now},
		limits,
	});

	function computeCachedTokens(tokens) {
		let longestHit = 0;
		for (const cacheEntry of fakeServer.replicas[fakeServer.replica]) {
			let prefixLength = 0;
			while (prefixLength < tokens.length - 1 && cacheEntry.tokens[prefixLength] === tokens[prefixLength])
				prefixLength++;
			longestHit = Math.max(
				longestHit,
				prefixLength >= cacheEntry.promptLength - 1 ? prefixLength : prefixLength - (prefixLength % checkpoint),
			);
		}
		return settings.cacheOff ? 0 : longestHit - (longestHit % block);
	}

	/** `responseParts` is the content of the response. Returns the explainer's result plus the server's token counts. */
	async function sendRequest(protocol, conversation, sender, responseParts, outcome = 'ok') {
		const body = Buffer.from(
			JSON.stringify(writeRequest(protocol, conversation, {model: 'm', maxTokens: 9, stream: true})),
		);
		const request = protocol.readRequest(JSON.parse(body));
		const tokens = tokenizeText(renderPrompt(request.conversation));
		const output = tokenizeText(responseParts.map(getPartText).join(' '));
		const cachedTokens = computeCachedTokens(tokens);
		const isOk = outcome === 'ok';
		if (isOk)
			fakeServer.replicas[fakeServer.replica].push({tokens: [...tokens, ...output], promptLength: tokens.length});
		const sent_s = fakeServer.now;
		const first_s = sent_s + (tokens.length - cachedTokens) / (settings.prefillSpeed ?? prefillSpeed);
		fakeServer.now = first_s + 2;
		const usage = {prompt: tokens.length, output: output.length, cached: reportsHits ? cachedTokens : null};
		const getPartsByType = type => responseParts.filter(part => part.type === type);
		const completion = {
			outcome,
			sent_s,
			first_s: isOk ? first_s : null,
			last_s: first_s + 1,
			usage: isOk ? usage : {prompt: null, output: null, cached: null},
			content: getPartsByType('text')[0]?.text ?? '',
			reasoning: getPartsByType('reasoning')[0]?.text,
			toolCalls: getPartsByType('tool_call'),
		};
		const senderInfo = {agent: null, sessionId: null, subagentId: null, client: 'one', ...sender};
		return {
			...(await explainer.analyzeRequest({protocol, body, request, sender: senderInfo, reply: completion})),
			cached: cachedTokens,
			prompt: tokens.length,
		};
	}

	/** Returns the number of prompt tokens before `text`. */
	const getTokenOffset = (conversation, text) => tokenizeText(renderPrompt(conversation).split(text)[0]).length;

	return Object.assign(fakeServer, {
		send: sendRequest,
		offsetOf: getTokenOffset,
		getMemoryUsage: explainer.getMemoryUsage,
	});
}

/** Agents with the same `kind` have the same system prompt and tools. */
export function createAgent(fakeServer, {seed = 1, kind = 0, protocol = protocols[0], ...sender} = {}) {
	const random = createRandom(seed, 1);
	const sharedRandom = createRandom(kind, 2);
	const generateRandomText = (minWords, maxWords) =>
		generateProse(random, minWords + random.generateInteger(maxWords - minWords));
	const agent = {
		sender,
		random,
		tools: ['read', 'write', 'search', 'run'].map(name => ({
			type: 'function',
			name,
			description: generateProse(sharedRandom, 150),
			parameters: {type: 'object'},
		})),
		messages: [{role: 'system', content: [0, 1].map(() => ({type: 'text', text: generateProse(sharedRandom, 400)}))}],
		send: (responseParts = [], outcome = 'ok') =>
			fakeServer.send(protocol, {messages: agent.messages, tools: agent.tools}, sender, responseParts, outcome),
		addUserMessage(text = generateRandomText(10, 60)) {
			agent.messages.push({role: 'user', content: text});
			return agent;
		},
		async reply(finalPart) {
			const responseParts = [{type: 'reasoning', text: generateRandomText(80, 200)}, finalPart];
			const explanation = await agent.send(responseParts);
			agent.messages.push({role: 'assistant', content: responseParts});
			return explanation;
		},
		/** Sends a request that the model answers with a tool call, then appends the tool result. */
		async call(argumentWords = 5) {
			const id = `call_${seed}_${agent.messages.length}_${random.generateInteger(1e6)}`.padEnd(16, '0');
			const serializedArguments = JSON.stringify({
				path: generateProse(random, 3),
				text: generateProse(random, argumentWords),
			});
			const explanation = await agent.reply({type: 'tool_call', id, name: 'write', arguments: serializedArguments});
			agent.messages.push({
				role: 'user',
				content: [{type: 'tool_result', callId: id, content: generateRandomText(150, 500)}],
			});
			return explanation;
		},
		answer: () => agent.reply({type: 'text', text: generateRandomText(5, 60)}),
		/** Runs one user message, `callCount` tool calls and a final response. */
		async task(callCount = 3) {
			const explanations = [];
			agent.addUserMessage();
			for (let callIndex = 0; callIndex < callCount; callIndex++) explanations.push(await agent.call());
			return [...explanations, await agent.answer()];
		},
	};
	return agent;
}
