import { Type } from '@sinclair/typebox';

import { Records } from '../../src/core/base/records.js';
import { closed, Digest } from '../../src/core/base/shape.js';

/**
 * For each configuration that `acle wrap` changed: its backup, and the digest of what acle last
 * wrote in its place. The sandbox protects these files whatever they are called.
 */
export const wrappedConfigs = new Records(
  ['wrap', 'configs'],
  closed({ path: Type.String(), backup: Type.String(), written: Digest }),
);
