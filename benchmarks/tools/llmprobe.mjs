import {installNodePeer} from '../harness/install.mjs';

const version = '0.6.12';

export const prepareLlmprobe = () => ({version, program: [process.execPath, installNodePeer('llmprobe', version)]});
