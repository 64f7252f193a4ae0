import { Flags } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import type { Host } from '../core/host/host.js';
import {
  childPointer,
  isArray,
  type JsonObject,
  objectOf,
  own,
  stringsOf,
} from '../core/json/json.js';
import { failureIn } from '../core/mcp/message.js';
import { stringOf } from '../core/platform/disk.js';
import { describeArgument } from '../core/schema/argument.js';
import { wordsFor } from '../ui/call-arguments.js';
import { AcleCommand } from '../ui/command.js';
import { gateFlags, serverFlag } from '../ui/flags/gate.js';
import { gateUrlFlag, hostFlags } from '../ui/flags/host.js';
import { reachGate, withDefaultGate } from '../ui/flags/reach-gate.js';
import { writeLine } from '../ui/manifest-views.js';
import { say } from '../ui/output.js';
import { askServer } from '../ui/terminal-caller.js';

const MAX_PAGES = 1000;

export default class Tools extends AcleCommand {
  static override summary = 'List the tools that you may call, with their risks and arguments.';
  static override usage = 'tools (--gate URL | --manifest F [-- COMMAND...])';
  static override examples = [
    '<%= config.bin %> tools --gate http://127.0.0.1:8080/mcp',
    '<%= config.bin %> tools --manifest files.json -- mcp-server-filesystem /notes',
  ];
  static override flags = {
    gate: Flags.string({ ...gateUrlFlag, description: 'A running gate. Default: ACLE_GATE.' }),
    server: serverFlag,
    ...hostFlags,
    ...gateFlags,
  };

  async run(): Promise<void> {
    const flags = withDefaultGate((await this.parse(Tools)).flags, this.serverCommand);
    const reached = await reachGate(flags, this.serverCommand, { waitMs: 'default' });
    const listed = await listTools(reached.host).finally(() => reached.close());
    const { name, version, tools: profiles } = reached.host.terms.signed.manifest;
    const tools = listed.map((it) => ({
      ...it,
      risk: own(profiles, stringOf(it['name']) ?? '')?.risk,
    }));
    this.report({ name, version, tools }, () => {
      tools.forEach(showTool);
      if (tools.length === 0) say('There is no tool that you may call.');
    });
  }
}

async function listTools(host: Host): Promise<JsonObject[]> {
  const tools: JsonObject[] = [];
  let cursor: string | undefined;
  for (let page = 0; page < MAX_PAGES; page += 1) {
    const { result, error } = await askServer(host, 'tools/list', { cursor });
    if (error) throw failureIn(error);
    if (isArray(result['tools'])) tools.push(...result['tools'].map(objectOf));
    cursor = stringOf(result['nextCursor']);
    if (cursor === undefined) return tools;
  }
  throw new AcleError(
    'protocol_mismatch',
    `The list of tools runs past ${MAX_PAGES} pages. Tell the gate's operator.`,
  );
}

function showTool({ name, risk, description, inputSchema }: JsonObject): void {
  const schema = objectOf(inputSchema);
  const args = Object.keys(objectOf(schema['properties'])).map((key) => {
    const kinds = describeArgument('', schema, childPointer('', key)).schemas.flatMap(wordsFor);
    const word = `${key}=${[...new Set(kinds)].join('|') || 'any'}`;
    return stringsOf(schema['required']).includes(key) ? word : `[${word}]`;
  });
  writeLine(
    process.stdout,
    0,
    [stringOf(name), ...args, `(${stringOf(risk)} risk)`].join(' '),
    'bold',
  );
  const [summary] = stringOf(description)?.trim().split('\n') ?? [];
  if (summary) writeLine(process.stdout, 2, summary);
}
