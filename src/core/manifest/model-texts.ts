import { isArray, isObject, type Json } from '../json/json.js';
import { formsOf, type Manifest, type Pinned } from './format.js';

/** What a model reads of one tool, prompt or template, or of the server as a whole. */
export type ModelTexts = Readonly<{
  subject: string;
  /** Set if the subject is a tool. */
  tool?: string;
  /** The label is empty for the subject's own description. */
  texts: { label: string; text: string }[];
}>;

/** Keywords whose values are a schema's structure, and tell the model nothing else. */
const STRUCTURE = /^(type|\$schema|\$ref|required|format|mimeType|taskSupport)$/;
const PLAIN = /^[\w./:+-]{0,40}$/;

export function modelTextsOf({
  instructions,
  tools,
  prompts = {},
  resourceTemplates = {},
}: Manifest): ModelTexts[] {
  const of = (kind: string, entries: Record<string, Pinned>): ModelTexts[] =>
    Object.entries(entries).map(([name, pinned]) => {
      const all = formsOf(pinned).flatMap((form) =>
        textsIn({ ...form, name: undefined, uriTemplate: undefined, icons: undefined }, []),
      );
      const texts = [...new Map(all.map((it) => [JSON.stringify(it), it])).values()];
      texts.sort((a, b) => Number(b.label === '') - Number(a.label === ''));
      return { subject: `${kind} ${name}`, ...(kind === 'tool' && { tool: name }), texts };
    });
  return [
    ...(instructions
      ? [{ subject: 'instructions', texts: [{ label: '', text: instructions }] }]
      : []),
    ...of('tool', tools),
    ...of('prompt', prompts),
    ...of('resource', resourceTemplates),
  ];
}

/** Every string, since an instruction can stand in a default or an example as well. */
function textsIn(value: Json | undefined, path: readonly string[]): ModelTexts['texts'] {
  if (isArray(value)) return value.flatMap((item) => textsIn(item, path));
  if (isObject(value))
    return Object.entries(value).flatMap(([key, it]) => textsIn(it, [...path, key]));
  if (typeof value !== 'string' || value === '') return [];
  const last = path.at(-1) ?? '';
  if (
    STRUCTURE.test(last) &&
    (PLAIN.test(value) || /^https?:\/\/json-schema\.org\/[\w/#-]+$/.test(value))
  )
    return [];
  const named = (last === 'description' ? path.slice(0, -1) : path).filter(
    (key) => key !== 'inputSchema' && key !== 'properties',
  );
  return [{ label: named.join('.'), text: value }];
}
