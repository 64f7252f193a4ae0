import { expect, it } from 'vitest';

import { destinationsOf } from '../../../src/core/manifest/moves.js';

it.each([
  ['move_file', 'source', true],
  ['renameNote', 'oldPath', true],
  ['fs.cp', 'src', true],
  ['remove_file', 'source', false],
  ['translate', 'source', false],
  ['move_card', 'id', false],
])('says whether %s moves its %s', (tool, argument, moves) => {
  expect(destinationsOf(tool, argument).length > 0).toBe(moves);
});
