import { AcleError } from '../errors/errors.js';
import { own } from '../json/json.js';
import { quote, suggest } from '../text/text.js';
import { type Manifest, type Operation, Risk, RISKS, type ToolProfile } from './format.js';

export function profileOf(manifest: Manifest, tool: string): ToolProfile {
  const profile = own(manifest.tools, tool);
  if (profile) return profile;
  const near = suggest(tool, Object.keys(manifest.tools)) || ' List the tools to see their names.';
  throw new AcleError(
    'tool_undeclared',
    `${manifest.name} declares no tool ${quote(tool)}.${near}`,
  );
}

/** Where the manifest doesn't say, only a low-risk tool that declares no change is a read. */
export function operationOf({
  operation,
  risk,
  writes = [],
  effects = {},
}: ToolProfile): Operation {
  if (operation !== undefined) return operation;
  return risk === 'low' && writes.length + Object.keys(effects).length === 0 ? 'read' : 'write';
}

export function higherRisk(a: Risk, b: Risk): Risk {
  return RISKS.indexOf(a) >= RISKS.indexOf(b) ? a : b;
}
