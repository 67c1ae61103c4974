import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {parseAddress} from '../../source/api/http/address.ts';
import {selectProxy} from '../../source/api/http/proxy.ts';
import {UserError} from '../../source/base/errors.ts';
import {buildTargetOptions} from '../../source/cli/target-options.ts';

const propertyOptions = {seed: 1, numRuns: 500};

test('every way to write an address gives the same endpoints', async () => {
	const addressParts = fc.record({
		scheme: fc.constantFrom('', 'http://', 'HTTP://', 'https://'),
		password: fc.option(fc.string({unit: 'grapheme', minLength: 1})),
		host: fc.constantFrom('localhost:8000', '10.0.0.7:81', '[::1]:8000', 'GPU.example'),
		prefix: fc.constantFrom('', '/gw', '/team/llm'),
		end: fc.constantFrom('', '/v1', '//v1', '/v1/models', '/v1/chat/completions', '/v1/completions'),
		slash: fc.constantFrom('', '/', ' ', '/\n'),
	});
	await fc.assert(
		fc.property(addressParts, ({scheme, password, host, prefix, end: suffix, slash}) => {
			const login = password === null ? '' : `me:${encodeURIComponent(password)}@`;
			const origin = ((scheme || 'http://') + host).toLowerCase();
			expect(parseAddress(scheme + login + host + prefix + suffix + slash, '--url')).toMatchObject({
				origin,
				root: prefix,
				api: `${prefix}/v1`,
				displayUrl: origin + prefix,
				credentials: password === null ? null : `me:${password}`,
			});
		}),
		propertyOptions,
	);
});

test('an unescaped password is parsed or rejected, and never displayed', async () => {
	const specialCharacters = fc.string({unit: fc.constantFrom(...'/?#@:%\\ 1a'), maxLength: 4});
	await fc.assert(
		fc.property(specialCharacters, specialCharacters, (before, after) => {
			let displayedText;
			try {
				displayedText = parseAddress(`http://me:${before}hunter2${after}@localhost:8000/v1`, '--url').displayUrl;
				expect(displayedText).toBe('http://localhost:8000');
			} catch (error) {
				if (!(error instanceof UserError)) throw error;
				displayedText = error.message;
			}
			expect(displayedText).not.toContain('hunter2');
		}),
		propertyOptions,
	);
});

test.each([
	['8000', 'http://localhost:8000', '/v1'],
	[':8000/v1', 'http://localhost:8000', '/v1'],
	['host/v3', 'http://host', '/v3'],
	['host/openai/deployments/a/chat/completions', 'http://host', '/openai/deployments/a'],
])('%s', (text, origin, api) => {
	expect(parseAddress(text, '--url')).toMatchObject({origin, api});
});

test.each(['ftp://host', 'http://', 'host:99999', 'two words'])('%s is rejected', text => {
	expect(() => parseAddress(text, '--url')).toThrow(/^--url is not an HTTP address/);
});

test.each([
	['http://gpu.example', {HTTP_PROXY: 'proxy:3128'}, true],
	['https://gpu.example', {https_proxy: 'http://proxy:3128'}, true],
	['https://gpu.example', {HTTP_PROXY: 'proxy:3128'}, false],
	['http://localhost:8000', {HTTP_PROXY: 'proxy:3128'}, false],
	['http://127.0.0.2', {HTTP_PROXY: 'proxy:3128'}, false],
	['http://[::1]', {HTTP_PROXY: 'proxy:3128'}, false],
	['http://gpu.example', {HTTP_PROXY: 'proxy:3128', NO_PROXY: 'other, .example'}, false],
	['http://gpu.example', {HTTP_PROXY: 'proxy:3128', NO_PROXY: 'u.example,gpu.example:81'}, true],
	['http://10.1.2.3', {HTTP_PROXY: 'proxy:3128', no_proxy: '10.0.0.0/8'}, false],
	['http://gpu.example', {HTTP_PROXY: 'proxy:3128', no_proxy: '*'}, false],
])('%s with %j goes through the proxy: %s', (origin, environment, isProxied) => {
	expect(selectProxy(origin, buildTargetOptions({}, {environment}).proxies)?.origin).toBe(
		isProxied ? 'http://proxy:3128' : undefined,
	);
});
