import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  pointerSegments,
} from '../../core/json/json.js';
import type { ToolProfile } from '../../core/manifest/format.js';
import type { RequestLine } from '../../core/manifest/request-rule.js';
import { spellingsOf } from '../../core/manifest/spellings.js';
import { describeArgument } from '../../core/schema/argument.js';

/** The gate takes no request with a longer head, so no longer text can be in a target. */
const MAX_LENGTH = 16 * 1024;

/** A string, number or boolean somewhere in a call's arguments. */
export interface Leaf {
  /** As a rule would write it between braces. */
  readonly name: string;
  readonly value: Json;
  /** A rule could name one item, and would then refuse the others. */
  readonly isInList: boolean;
}

/** An argument that a rule can name. */
export interface Variable extends Leaf {
  readonly isRequired: boolean;
}

export function leavesOf(value: Json | undefined, pointer = '', isInList = false): Leaf[] {
  if (isObject(value) || isArray(value)) {
    return Object.entries(value).flatMap(([key, item]: [string, Json | undefined]) =>
      leavesOf(item, childPointer(pointer, key), isInList || isArray(value)),
    );
  }
  if (value == null || (typeof value === 'string' && value.length > MAX_LENGTH)) return [];
  return [{ name: pointer.slice(1), value, isInList }];
}

/** Such a path leaves nothing of itself in a target but the last slash. */
export function namesRoot(value: Json): boolean {
  return value === '.' || value === './';
}

/** The arguments that show in a target: required ones first, then in the schema's order. */
export function variablesIn(
  line: RequestLine,
  profile: ToolProfile | undefined,
  args: JsonObject,
): Variable[] {
  const root = objectOf(profile?.definition['inputSchema']);
  const { properties } = root;
  const target = [line.segments.join('/'), ...line.query.values()].join('\n');
  const shows = (value: Json): boolean =>
    (namesRoot(value) && line.segments.at(-1) === '') ||
    [...spellingsOf(value, false), ...spellingsOf(value)].some((it) => it && target.includes(it));
  return Object.keys(isObject(properties) ? properties : args)
    .filter((key) => Object.hasOwn(args, key))
    .flatMap((key) => leavesOf(args[key], childPointer('', key)))
    .filter(({ name, value, isInList }) => !isInList && /^[\w./~-]+$/.test(name) && shows(value))
    .filter(({ name }) => describeArgument('', root, `/${name}`).fault === undefined)
    .map((leaf) => ({ ...leaf, isRequired: isRequired(root, `/${leaf.name}`) }))
    .sort((a, b) => Number(b.isRequired) - Number(a.isRequired));
}

function isRequired(root: JsonObject, pointer: string): boolean {
  const keys = pointerSegments(pointer);
  return keys.every((key, depth) => {
    const parent = keys.slice(0, depth).reduce<string>(childPointer, '');
    const { schemas } = describeArgument('', root, parent);
    const objects = schemas.filter(({ properties, required }) => properties ?? required);
    const demands = ({ required }: JsonObject): boolean =>
      isArray(required) && required.includes(key);
    return objects.length > 0 && objects.every(demands);
  });
}
