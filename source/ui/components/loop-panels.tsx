import {memo} from 'react';
import type {Chart} from '../../render/view-model.ts';
import {ChartPanel} from './chart-panel.tsx';

type LoopPanelProps = {
	charts: Chart[];
	emptyMessage: string;
	lastTurn?: number;
};

const createChartPanel = (id: Chart['id']) =>
	memo(({charts, emptyMessage, lastTurn}: LoopPanelProps) => {
		const chart = charts.find(candidate => candidate.id === id);
		if (!chart) return null;
		return <ChartPanel chart={chart} emptyMessage={emptyMessage} lastX={lastTurn} />;
	});

export const TtftPanel = createChartPanel('ttft');
export const DecodePanel = createChartPanel('decode');
export const CachePanel = createChartPanel('hits');
