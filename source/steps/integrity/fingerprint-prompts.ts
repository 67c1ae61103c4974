/**
 * The fixed prompts of a fingerprint. They are open-ended, because a position at which the model is certain reveals
 * little about its distribution. They mix prose, code, digits and scripts, so that two tokenizers disagree on their
 * lengths. They have no nonce, which would change the distribution.
 */

/** Increment on any change to the prompts or to their request: fingerprints of different versions are not comparable. */
export const fingerprintVersion = 1;

const instruction = 'Reply directly, without an introduction.';

export const fingerprintPrompts = [
	'Invent a name for a bakery that is run by two retired sailors in a mountain village.',
	'Continue this story: The lighthouse keeper opened the third letter, read it twice, and then',
	'Suggest a commit message for a change that replaces a linked list with a ring buffer.',
	'List five unrelated nouns, separated by commas, none of which is an animal.',
	'Write the next line of this poem: "Rain on the tin roof, smoke in the pines,"',
	'Suggest a better name for this function: def f(xs): return [x for x in xs if x.age > 86400]',
	'Describe the smell of a library to someone who has spent their life on a submarine.',
	'A server logged "ECONNRESET 10.42.7.193:5432" at 03:17:58. Guess the cause.',
	'Translate freely into English: 秋天的傍晚，老人坐在河边等一封永远不会来的信。',
	'Write a headline about a town of 48213 people that elected a goat as its treasurer.',
	'Name three ingredients that would go well with roasted pears and blue cheese.',
	'Write a one-line comment for this code: if (retries++ > 7 && !socket.destroyed) queue.unshift(job);',
	'Translate freely into English: Kaum war der Zug abgefahren, fiel ihr der vergessene Schlüssel ein.',
	'Give one surprising fact about either volcanoes, violins or the postal service.',
	'Mara has the red key, Tomas the map, and Ines the lantern. Say what one of them does next.',
	'Write a slogan for an umbrella that costs $1299.95 and connects to the internet.',
	'Propose a title for a paper on how bees, glaciers and compilers recover from errors.',
	'Complete this SQL in any useful way: SELECT customer_id, SUM(total_cents) FROM orders_2019',
	'Invent a proverb about borrowing a ladder from a neighbour in winter.',
	'Translate freely into English: Никто не заметил, как в саду погас последний фонарь.',
	'Describe this row in a few words: {"sku":"KX-20417","stock":0,"backorders":318,"rating":4.7}',
	'Write the first words that a robot says after sleeping for 12000 years under a desert.',
	'Recommend a hobby to a night-shift nurse who dislikes screens, crowds and cold water.',
	'Name a test case for a parser that must handle "\\t\\r\\n", "0x7FFF" and "naïve café 🙂".',
].map(prompt => `${instruction}\n${prompt}`);
