import {useSyncExternalStore} from 'react';
import type {Snapshot} from '../../results/snapshot.ts';

/** `notice` describes how a tailed run ended. */
export type DisplaySnapshot = Snapshot & {notice?: string};

/** A snapshot and its sequence number, `tick`. */
export type SnapshotFrame = {snapshot: DisplaySnapshot; tick: number};

export type SnapshotStore = {
	subscribe(listener: () => void): () => void;
	getCurrentFrame(): SnapshotFrame;
	/** Invalidates the frame of a live run and notifies listeners. No-op for a saved result. */
	refresh(): void;
	/** Drops the current frame, so that the next render takes a new snapshot. */
	discard(): void;
};

/** Takes snapshots lazily on render, so a frozen screen has no cost. */
export function createSnapshotStore(takeSnapshot: () => DisplaySnapshot): SnapshotStore {
	const listeners = new Set<() => void>();
	let frame: SnapshotFrame | null = null;
	let tick = 0;
	return {
		subscribe(listener) {
			listeners.add(listener);
			return () => listeners.delete(listener);
		},
		getCurrentFrame() {
			frame ??= {snapshot: takeSnapshot(), tick: tick++};
			return frame;
		},
		refresh() {
			if (frame?.snapshot.live === null) return;
			frame = null;
			for (const listener of listeners) listener();
		},
		discard() {
			frame = null;
		},
	};
}

/** Returns `frozenFrame` if set, otherwise the store's latest frame. */
export const useSnapshot = (store: SnapshotStore, frozenFrame: SnapshotFrame | null): SnapshotFrame =>
	useSyncExternalStore(store.subscribe, () => frozenFrame ?? store.getCurrentFrame());
