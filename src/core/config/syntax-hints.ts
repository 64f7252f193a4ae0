/** What pasting, word processors and shells do to text, by how the text at the fault begins. */
const PASTED: readonly (readonly [RegExp, string])[] = [
  [/^.?\0/su, 'a NUL stands here, as in UTF-16 with no byte order mark; save the file as UTF-8'],
  [/^```/, 'a Markdown fence surrounds the text'],
  [/^[\u00a0\u2007\u202f\u3000]/, 'a no-break or wide space stands for a plain one'],
  [/^[\u200b-\u200d\u2060\ufeff]/, 'an invisible character stands here'],
];
const IN_JSON: readonly (readonly [RegExp, string])[] = [
  ...PASTED,
  [/^['‘’“”„]/, 'JSON takes only straight double quotes'],
  [/^\/[/*]|^#/, 'JSON has no comments'],
  [/^-?(NaN|Infinity)\b/, 'JSON has no NaN or Infinity'],
  [/^(True|False|None)\b/, 'JSON spells these true, false and null'],
  [/^\w+\s*:/, 'a key lacks its double quotes, which a shell may have removed'],
  [/^"[A-Za-z]:\\[^\\]/, 'a backslash in a path must be doubled'],
];

/** The likely cause of a JSON syntax error at `offset`, if it is a common one. */
export function jsonHint(text: string, offset: number): string | undefined {
  const rest = text.slice(offset, offset + 200);
  if (/^[\]}]/.test(rest) && text.slice(0, offset).trimEnd().endsWith(',')) {
    return 'a comma follows the last item';
  }
  return IN_JSON.find(([start]) => start.test(rest))?.[1];
}

/** YAML notices a mistake later than it was made, so the error's whole line is looked at. */
export function yamlHint(text: string, offset: number): string | undefined {
  const [line = ''] = text.slice(text.lastIndexOf('\n', offset - 1) + 1).split('\n', 1);
  const suspect = line.slice(Math.max(0, line.search(/```|[\0\p{Cf}\p{Zs}](?<! )/u)));
  return PASTED.find(([start]) => start.test(suspect))?.[1];
}
