import {Text} from 'ink';
import {Component, type ReactNode} from 'react';
import {getErrorMessage} from '../../base/errors.ts';
import {sanitizeTerminalText} from '../../base/text.ts';

type ErrorBoundaryProps = {onRetry(): void; children: ReactNode};
type ErrorBoundaryState = {errorMessage: string | null};

const retryDelay_ms = 2000;

/**
 * A rendering error must not abort the run. Shows the error message, and retries with the initial view after
 * `retryDelay_ms`.
 */
export class ErrorBoundary extends Component<ErrorBoundaryProps, ErrorBoundaryState> {
	state: ErrorBoundaryState = {errorMessage: null};
	#timer: NodeJS.Timeout | undefined;

	static getDerivedStateFromError = (error: unknown): ErrorBoundaryState => ({errorMessage: getErrorMessage(error)});

	componentDidCatch() {
		clearTimeout(this.#timer);
		this.#timer = setTimeout(() => {
			this.props.onRetry();
			this.setState({errorMessage: null});
		}, retryDelay_ms);
	}

	componentWillUnmount() {
		clearTimeout(this.#timer);
	}

	render() {
		const {errorMessage} = this.state;
		if (errorMessage === null) return this.props.children;
		return (
			<Text>
				The screen could not be drawn ({sanitizeTerminalText(errorMessage)}). Nothing is lost, and q still quits.
			</Text>
		);
	}
}
