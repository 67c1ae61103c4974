import type {PromptSource} from '../../schema/tiers.ts';

export const promptSourceLabels: Record<PromptSource['source'], string> = {
	gpu: 'GPU memory',
	host: 'host memory',
	disk: 'disk',
	remote: 'another instance',
	external: 'an external store',
	computed: 'computed',
};

export const isOffloaded = ({source}: PromptSource): boolean => source !== 'gpu' && source !== 'computed';
