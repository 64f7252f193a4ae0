import { isArray, isObject, type Json, own } from './json.js';

/** The segments of an RFC 6901 pointer such as `/items/0/name`. */
export function pointerSegments(pointer: string): string[] {
  return pointer
    .split('/')
    .slice(1)
    .map((segment) => segment.replaceAll('~1', '/').replaceAll('~0', '~'));
}

export function childPointer(parent: string, key: string | number): string {
  return `${parent}/${String(key).replaceAll('~', '~0').replaceAll('/', '~1')}`;
}

export function valueAt(root: Json | undefined, pointer: string): Json | undefined {
  let value = root;
  for (const segment of pointerSegments(pointer)) {
    if (isArray(value)) value = /^(0|[1-9]\d*)$/.test(segment) ? value[Number(segment)] : undefined;
    else value = isObject(value) ? own(value, segment) : undefined;
  }
  return value;
}
