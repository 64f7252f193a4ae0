import type { Config } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import { isArray } from '../core/json/json.js';
import { quote, suggest } from '../core/text/text.js';

/** oclif's closing advice. Its note recommends `--`, which here starts the server's command. */
const PARSER_ADVICE = /\s*(\n\nNote: [^]*)?See more help with --help\s*$/;

/** What oclif's parser refused, with a next step. `flags` are the names that the command has. */
export function usageError(error: Error, id: string, flags: readonly string[]): AcleError {
  const cause = error.message.replace(PARSER_ADVICE, '');
  const help = `Run "acle ${id.replaceAll(':', ' ')} --help" for examples.`;
  return new AcleError('usage', `${cause}\n${`${hintFor(error, flags)} ${help}`.trim()}`);
}

function hintFor(error: Error, flags: readonly string[]): string {
  const [unknown] = 'flags' in error && isArray(error.flags) ? error.flags : [];
  const name = typeof unknown === 'string' ? /^--([^=]+)/.exec(unknown)?.[1] : undefined;
  const near = name === undefined ? '' : suggest(name, flags).replaceAll(' "', ' "--');
  if (near !== '') return near;
  const hasStrayWords = unknown !== undefined || error.message.startsWith('Unexpected argument');
  const launches = flags.includes('port');
  return hasStrayWords && launches ? `A server's command goes last, after "--".` : '';
}

/** Names the first word that is no command, and the commands near it. */
export function unknownCommand(argv: readonly string[], config: Config): AcleError {
  const [first = '', second] = argv;
  const advice = 'Run "acle --help" for the commands.';
  if (first.startsWith('-')) return new AcleError('usage', `Put the command first. ${advice}`);
  const ids = config.commands.filter(({ hidden }) => !hidden).map(({ id }) => id.split(':'));
  const inTopic = ids.filter(([topic]) => topic === first).flatMap((id) => id.slice(1));
  // oclif takes a stray word for a part of the name of a command that has no arguments.
  const own = ids.find((id) => id.every((word, at) => word === argv[at]));
  const stray = own && argv[own.length];
  if (own && stray !== undefined) {
    const name = `acle ${own.join(' ')}`;
    const cause = `"${name}" takes no argument such as ${quote(stray)}.`;
    return new AcleError('usage', `${cause} Run "${name} --help" for its flags.`);
  }
  if (second !== undefined && inTopic.length > 0) {
    const cause = `"acle ${first}" has no command ${quote(second)}.${suggest(second, inTopic)}`;
    return new AcleError('usage', `${cause} Run "acle ${first} --help" for its commands.`);
  }
  const tops = new Set(ids.map(([top = '']) => top));
  const lackingTopic = ids.filter(([, last]) => last === first).map((id) => id.join(' '));
  const near = suggest(first, lackingTopic.length > 0 ? lackingTopic : tops);
  return new AcleError('usage', `There is no command ${quote(first)}.${near} ${advice}`);
}
