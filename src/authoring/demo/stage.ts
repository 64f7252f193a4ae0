import type { Workshop } from './workshop.js';

/** One thing that the demo did, and what came of it. */
export type Scene = {
  readonly step: string;
  readonly saw: string;
  /** The error code, if acle refused. */
  readonly code?: string;
};

export interface Stage {
  readonly workshop: Workshop;
  /** Empty, or `--unconfined` where no sandbox can run. */
  readonly sandbox: readonly string[];
  readonly tell: (scene: Scene) => void;
}
