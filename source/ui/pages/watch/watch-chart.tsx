import {type Chart, getHeadlines} from '../../../render/view-model.ts';
import {renderPlot} from '../../components/chart-panel.tsx';
import {Lines, Panel, usePanelSize} from '../../components/panel.tsx';

type WatchChartProps = {
	chart: Chart;
	/** Text for the bottom border: the time range of the charts. */
	caption: string;
	/** Renders lines above the chart; they are shown only while `minChartHeight` rows remain. */
	renderGauges?: ((width: number) => string[]) | undefined;
};

const minChartHeight = 6;

export function WatchChart({chart, caption, renderGauges}: WatchChartProps) {
	const {width, height} = usePanelSize();
	const gaugeLines = renderGauges?.(width).slice(0, Math.max(0, height - minChartHeight)) ?? [];
	const {body, legend} = renderPlot({chart, emptyMessage: ''}, {width, height: height - gaugeLines.length});
	return (
		<Panel title={chart.title} headlines={getHeadlines(chart)} legend={caption ? [...legend, caption] : legend}>
			<Lines lines={gaugeLines} />
			{body}
		</Panel>
	);
}
