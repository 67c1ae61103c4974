import type {AgentProfile} from '../../agents/agent.ts';
import {agentsById} from '../../agents/all-agents.ts';
import {openSession} from '../../agents/session.ts';
import {parseAddress} from '../../api/http/address.ts';
import {createHttpClient, type HttpClient} from '../../api/http/http.ts';
import {createRedactor} from '../../api/http/secrets.ts';
import {requestCompletion} from '../../api/protocols/generate.ts';
import {writeRequest} from '../../api/protocols/protocol.ts';
import {type Clock, sleep} from '../../base/clock.ts';
import {createRandom} from '../../base/random.ts';
import {generateNonce} from '../../prompts/nonce.ts';
import {generateToolOutput} from '../../prompts/tool-output.ts';

type DemoAgentScript = {
	agent: AgentProfile;
	start_s: number;
	/**
	 * Turns on which the model responds with text, followed by a new user message. On all other turns it calls a tool.
	 */
	textResponseTurns: number[];
	/** Turns at which one tool is removed or restored, emulating an agent's mode change. */
	modeChangeTurns: number[];
};

/**
 * The demo's chat template strips earlier reasoning at each user message, so only an agent with a single user message
 * avoids cache misses.
 */
const scripts: DemoAgentScript[] = [
	{agent: agentsById['claude-code'], start_s: 0.5, textResponseTurns: [], modeChangeTurns: []},
	{agent: agentsById.pi, start_s: 1.5, textResponseTurns: [4, 8, 11], modeChangeTurns: []},
	{agent: agentsById.opencode, start_s: 2.5, textResponseTurns: [], modeChangeTurns: [4, 9]},
];

const turnCount = 12;
const promptPrefixTokens = 4000;
const toolResultCharacters = 3000;
const toolPause_s = 0.3;

const buildRequiredToolChoice = ({api}: AgentProfile) => ({
	tool_choice: api === 'messages' ? {type: 'any'} : 'required',
});

/** Decode speed of a tool-call response cannot be measured without a token count in each stream event. */
const continuousUsageOptions = {stream_options: {include_usage: true, continuous_usage_stats: true}};

async function runAgentScript(
	{agent, start_s, textResponseTurns, modeChangeTurns}: DemoAgentScript,
	seed: number,
	model: string,
	http: HttpClient,
) {
	const {clock, signal} = http;
	const random = createRandom(seed);
	const session = openSession(agent, {nonce: generateNonce(), tokens: promptPrefixTokens});
	const history = session.buildInitialMessages('Find out why the nightly build fails, and mend it.');
	await sleep(clock, start_s, signal);
	for (let turn = 1; turn <= turnCount && !signal.aborted; turn++) {
		const {protocol, path, headers, conversation, settings} = session.buildRequest(model, history);
		const isToolRemoved = modeChangeTurns.filter(changeTurn => changeTurn <= turn).length % 2 === 1;
		const tools = session.tools.filter((_, index) => !isToolRemoved || index !== 1);
		const fields = {
			...settings.fields,
			...(agent.api === 'chat' && continuousUsageOptions),
			...(!textResponseTurns.includes(turn) && buildRequiredToolChoice(agent)),
		};
		const body = JSON.stringify(writeRequest(protocol, {...conversation, tools}, {...settings, fields}));
		const requestOptions = {protocol, headers, stream: true, keepText: true, timeout_s: agent.timeoutS};
		const completion = await requestCompletion(http, `/v1${path}`, body, requestOptions);
		// The tap has recorded the failed request and reports it.
		if (completion.outcome !== 'ok') return;

		const assistantMessage = {
			reasoning: completion.reasoning,
			reasoningField: completion.reasoningField,
			text: completion.content,
		};
		const [toolCall] = completion.toolCalls;
		const toolResult = generateToolOutput(toolResultCharacters, random).join('\n');
		if (toolCall)
			history.push(
				...session.buildToolTurn(
					assistantMessage,
					{id: toolCall.id, name: toolCall.name, arguments: toolCall.arguments},
					toolResult,
				),
			);
		else history.push(...session.buildUserTurn(assistantMessage, 'Good. Now go on with the next failure.'));
		await sleep(clock, toolPause_s, signal);
	}
}

/** Runs three emulated agents through the tap at `url`: one that keeps its prefix cache, and two that invalidate it. */
export async function runDemoAgents(url: string, model: string, clock: Clock, signal: AbortSignal): Promise<void> {
	const connectionOptions = {tlsOptions: {}, redactText: createRedactor([]), signal, clock, proxies: {}};
	const http = createHttpClient(parseAddress(url, 'The tap'), {}, connectionOptions);
	try {
		await Promise.all(scripts.map((script, seed) => runAgentScript(script, seed, model, http)));
	} finally {
		await http.close();
	}
}
