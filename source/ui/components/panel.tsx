import {Box, Text} from 'ink';
import {createContext, type ReactNode, useContext} from 'react';
import {centerText, findFirstFitting, getDisplayWidth, truncateToWidth, wrapText} from '../../render/terminal/lines.ts';
import {type StyleFunction, style} from '../../render/terminal/style.ts';
import type {Size} from '../hooks/use-body.ts';

/** Size allocated to a panel, including its border. `scrollOffset` is null unless the user has scrolled the panel. */
export type PanelSlotLayout = Size & {focused: boolean; scrollOffset: number | null};

export const SlotContext = createContext<PanelSlotLayout>({width: 0, height: 0, focused: false, scrollOffset: null});

/** Total width and height used by a panel's border and padding. */
export const panelInsets = {width: 4, height: 2};

export const getInnerSize = ({width, height}: Size): Size => ({
	width: width - panelInsets.width,
	height: height - panelInsets.height,
});

/** Returns the inner size of the enclosing panel, which charts and tables need before they can render. */
export const usePanelSize = (): Size => getInnerSize(useContext(SlotContext));

/**
 * The glyphs contain the colour codes, because Ink's `borderColor` is dropped whenever chalk detects no colour support.
 */
function createBorderStyle(glyphs: string, applyStyle: StyleFunction) {
	const [corners = '', horizontal = '', vertical = ''] = glyphs.split(' ');
	// The colour escape code opens at the left corner and resets at the right corner.
	const [topLeft = '', topRight = ''] = applyStyle(`${corners[0]} ${corners[1]}`).split(' ');
	const [bottomLeft = '', bottomRight = ''] = applyStyle(`${corners[2]} ${corners[3]}`).split(' ');
	const verticalEdge = applyStyle(vertical);
	return {
		topLeft,
		top: horizontal,
		topRight,
		left: verticalEdge,
		right: verticalEdge,
		bottomLeft,
		bottom: horizontal,
		bottomRight,
	};
}

const borders = {plain: createBorderStyle('╭╮╰╯ ─ │', style.gray), focused: createBorderStyle('┏┓┗┛ ━ ┃', style.blue)};

/** Drops legend entries from the start until the remainder fits in `width`. */
function fitLegend(legend: string[], width: number): string {
	const legendVariants = legend.flatMap((_, startIndex) =>
		['  ', ' '].map(gap => (startIndex > 0 ? `${style.gray('…')} ` : '') + legend.slice(startIndex).join(gap)),
	);
	return findFirstFitting(legendVariants, width);
}

const BorderLabel = ({text}: {text: string}) => (text === '' ? null : <Text>{` ${text} `}</Text>);

type PanelProps = {
	title: string;
	/** Text variants for the top border, longest first. */
	headlines?: string[];
	/** Legend entries for the bottom border. If they do not all fit, the first ones are dropped. */
	legend?: string[];
	children: ReactNode;
};

export function Panel({title, headlines = [], legend = [], children}: PanelProps) {
	const {width, height, focused} = useContext(SlotContext);
	const innerWidth = width - panelInsets.width;
	const truncatedTitle = truncateToWidth(title, innerWidth);
	return (
		<Box width={width} height={height} flexShrink={0}>
			<Box
				borderStyle={focused ? borders.focused : borders.plain}
				width={width}
				paddingX={1}
				flexDirection="column"
				overflowY="hidden"
			>
				{children}
			</Box>
			<Box position="absolute" width={width} paddingX={1} justifyContent="space-between">
				<BorderLabel text={style.bold(truncatedTitle)} />
				<BorderLabel text={findFirstFitting(headlines, innerWidth - getDisplayWidth(truncatedTitle) - 2)} />
			</Box>
			<Box position="absolute" width={width} paddingX={1} marginTop={height - 1}>
				<BorderLabel text={fitLegend(legend, innerWidth)} />
			</Box>
		</Box>
	);
}

/** Renders lines that already fit the available width. An empty line still occupies a row. */
export function Lines({lines}: {lines: string[]}) {
	if (lines.length === 0) return null;
	return (
		<Box flexShrink={0} height={lines.length} overflowY="hidden">
			<Text>{lines.join('\n')}</Text>
		</Box>
	);
}

export const Gap = () => <Box height={1} flexShrink={0} />;

/** Centres `lines` vertically within `height`. */
export const CenteredLines = ({lines, height}: {lines: string[]; height: number}) => (
	<Box flexDirection="column" flexShrink={0} marginTop={Math.max(0, Math.floor((height - lines.length) / 2))}>
		<Lines lines={lines} />
	</Box>
);

const maxReasonWidth = 60;

/** Centred message explaining why a panel is empty. */
export function EmptyReason({text, width, height}: Size & {text: string}) {
	const lines = wrapText(text, Math.min(width, maxReasonWidth)).slice(0, height);
	return <CenteredLines lines={lines.map(line => centerText(style.gray(line), width))} height={height} />;
}

/** A panel that contains only its empty-state message. */
export function EmptyPanel({reason, ...labels}: {title: string; headlines?: string[]; reason: string}) {
	return (
		<Panel {...labels}>
			<EmptyReason text={reason} {...usePanelSize()} />
		</Panel>
	);
}
