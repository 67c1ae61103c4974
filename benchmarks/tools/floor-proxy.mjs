// Minimal baseline proxy on Node's HTTP server and undici: forwards bytes without capturing or parsing them.
import {createServer} from 'node:http';
import {Pool} from 'undici';

const [serverUrl, port] = process.argv.slice(2);
const pool = new Pool(serverUrl);

createServer((request, response) => {
	pool.dispatch(
		{method: request.method, path: request.url, headers: request.headers, body: request},
		{
			onRequestStart() {},
			onResponseStart: (_, status, headers) => response.writeHead(status, headers),
			onResponseData: (_, bytes) => response.write(bytes),
			onResponseEnd: () => response.end(),
			onResponseError: () => response.destroy(),
		},
	);
}).listen(Number(port), '127.0.0.1');
