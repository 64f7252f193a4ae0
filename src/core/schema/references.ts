import { isArray, isObject, type Json, type JsonObject, valueAt } from '../json/json.js';
import { quote } from '../text/text.js';

const ROOT = 'https://schema.invalid/root';
const META_SCHEMA = /^https?:\/\/json-schema\.org\/(draft-0\d|draft\/[\d-]+)\/schema$/;
const DATA_KEYWORDS = new Set(['const', 'enum', 'default', 'examples']);
const MAP_KEYWORDS = new Set([
  'properties',
  'patternProperties',
  'dependentSchemas',
  'dependencies',
  '$defs',
  'definitions',
]);

/** Resolves references inside one schema document. Nothing is fetched, and no `$id` is shared. */
export class References {
  readonly #targets = new Map<string, JsonObject>();
  readonly #bases = new Map<JsonObject, string>();
  readonly #dynamicAnchors = new Map<string, JsonObject[]>();
  readonly #idKeyword: string;

  constructor(private readonly root: JsonObject) {
    const dialect = root['$schema'];
    this.#idKeyword = typeof dialect === 'string' && dialect.includes('draft-04') ? 'id' : '$id';
    this.#targets.set(ROOT, root);
    this.#index(root, ROOT);
  }

  resolve(reference: string, from: JsonObject): Json {
    const { resource, fragment } = locate(reference, this.#bases.get(from) ?? ROOT) ?? {};
    let target: Json | undefined;
    if (resource !== undefined && fragment !== undefined) {
      target = fragment.startsWith('/')
        ? valueAt(this.#targets.get(resource), fragment)
        : this.#targets.get(fragment === '' ? resource : `${resource}#${fragment}`);
      // An argument that is itself a schema. Only its kind is checked.
      if (fragment === '' && META_SCHEMA.test(resource)) target ??= { type: ['object', 'boolean'] };
    }
    if (target !== undefined) return target;
    throw new Error(`the reference ${quote(reference)} leads to nothing inside the schema`);
  }

  /** `$dynamicRef` and `$recursiveRef`, wherever the target is the same on every path to them. */
  resolveDynamic(reference: string, from: JsonObject): Json {
    const target = this.resolve(reference, from);
    const rivals = this.#dynamicAnchors.get(reference.split('#')[1] ?? '') ?? [];
    if (!isObject(target) || !rivals.includes(target) || rivals.length === 1) return target;
    const outermost = rivals.find((rival) => this.#bases.get(rival) === this.#bases.get(this.root));
    if (outermost) return outermost;
    throw new Error(`the dynamic reference ${quote(reference)} has more than one target`);
  }

  #index(value: Json | undefined, outer: string): void {
    if (isArray(value)) for (const item of value) this.#index(item, outer);
    if (!isObject(value)) return;
    const base = this.#register(value, outer);
    for (const [keyword, member] of Object.entries(value)) {
      if (DATA_KEYWORDS.has(keyword)) continue;
      const children =
        MAP_KEYWORDS.has(keyword) && isObject(member) ? Object.values(member) : [member];
      for (const child of children) this.#index(child, base);
    }
  }

  #register(schema: JsonObject, outer: string): string {
    const { [this.#idKeyword]: id, $anchor, $dynamicAnchor, $recursiveAnchor } = schema;
    const place = typeof id === 'string' ? locate(id, outer) : undefined;
    const base = place?.resource ?? outer;
    this.#bases.set(schema, base);
    const anchors = [place?.fragment, $anchor, $dynamicAnchor].filter(
      (name) => typeof name === 'string',
    );
    for (const name of [base, ...anchors.map((anchor) => `${base}#${anchor}`)]) {
      if (!this.#targets.has(name)) this.#targets.set(name, schema);
    }
    const dynamic = $recursiveAnchor === true ? '' : $dynamicAnchor;
    if (typeof dynamic === 'string') {
      const rivals = this.#dynamicAnchors.get(dynamic) ?? [];
      rivals.push(schema);
      this.#dynamicAnchors.set(dynamic, rivals);
    }
    return base;
  }
}

function locate(uri: string, base: string): { resource: string; fragment: string } | undefined {
  const [path = '', ...rest] = uri.split('#');
  if (path !== '' && !URL.canParse(path, base)) return undefined;
  const resource = path === '' ? base : new URL(path, base).href;
  try {
    return { resource, fragment: decodeURIComponent(rest.join('#')) };
  } catch {
    // Generators leave a bare `%` in a definition's name.
    return { resource, fragment: rest.join('#') };
  }
}
