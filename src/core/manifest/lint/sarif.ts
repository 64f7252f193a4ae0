import { relative } from 'node:path';

import type { JsonObject } from '../../json/json.js';
import { VERSION } from '../../platform/package.js';
import { LINT_RULES, type LintFinding } from './rules.js';

/** SARIF 2.1.0, for code scanning. `locate` gives `LINE:COLUMN` for a pointer. */
export function toSarif(
  findings: readonly LintFinding[],
  file: string,
  locate: (pointer: string) => string,
): JsonObject {
  const uri = relative('.', file).split('/').map(encodeURIComponent).join('/');
  const rules = Object.entries(LINT_RULES).map(([id, text]) => ({
    id,
    shortDescription: { text },
  }));
  const results = findings.map(({ rule, level, pointer, message, waived }) => {
    const [startLine, startColumn] = locate(pointer).split(':').map(Number);
    return {
      ruleId: rule,
      level,
      // In SARIF's plain text, brackets make a link and braces a placeholder.
      message: { text: message.replace(/[\\[\]]/g, '\\$&').replace(/[{}]/g, '$&$&') },
      locations: [
        {
          physicalLocation: { artifactLocation: { uri }, region: { startLine, startColumn } },
          logicalLocations: [{ fullyQualifiedName: pointer }],
        },
      ],
      suppressions: waived === undefined ? [] : [{ kind: 'inSource', justification: waived }],
    };
  });
  return {
    $schema: 'https://json.schemastore.org/sarif-2.1.0.json',
    version: '2.1.0',
    runs: [{ tool: { driver: { name: 'acle', version: VERSION, rules } }, results }],
  };
}
