import type {Section, SectionSummary} from '../../render/view-model.ts';
import type {Finding} from '../../schema/finding.ts';

/** A self-contained report. Its text is not yet escaped for Markdown or HTML. */
export type ReportDocument = {
	/** Pass or fail summary of a check, displayed above the title. */
	gate?: SectionSummary | null;
	title: string;
	/** Result summaries, displayed directly below the title. */
	summaries: SectionSummary[];
	findings: Finding[];
	sections: Pick<Section, 'summary' | 'tables' | 'charts'>[];
	/** Workload, server and time of the measurement. */
	metadata: {name: string; lines: string[]}[];
	commands: string[];
	commandNote: string | null;
};
