import { type JsonObject, objectOf, stringifyJson, textOf } from '../../src/core/json/json.js';
import { largeValue, noteLarge } from '../../src/core/json/large.js';
import { type Cut, joinPieces } from '../../src/core/json/pieces.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { inputSchemasOf, withoutNullArguments } from '../../src/core/manifest/pinned.js';
import { runInSlices } from '../../src/core/platform/turn.js';
import { laneOf } from '../../src/core/platform/workers.js';

/** What the job `nulls` is given besides the arguments. `schema` is JSON text. */
export interface NullsJob {
  readonly tool: string;
  readonly schema: string;
}

/** {@link withoutNullArguments}, on a worker if the arguments are large. */
export async function leaveOutNulls(params: JsonObject, manifest: Manifest): Promise<JsonObject> {
  const large = largeValue(params['arguments']);
  const lane = large && laneOf(large.overhead + large.text.length);
  if (!large || !lane) return withoutNullArguments(params, manifest);
  const tool = textOf(params, 'name');
  if (tool === undefined || large.holdsNull === false) return params;
  const schema = stringifyJson(objectOf(inputSchemasOf(manifest)(tool)));
  const job: NullsJob = { tool, schema };
  const cut = await lane.run<Cut | undefined>('nulls', job, [large.text]);
  if (cut === undefined) return params;
  const args = objectOf((await runInSlices(joinPieces(cut.pieces)))['arguments']);
  const facts = largeValue(args);
  // Only nulls have gone, so a scan would find the same.
  if (facts && large.findings) noteLarge(args, { ...facts, findings: large.findings });
  return { ...params, arguments: args };
}
