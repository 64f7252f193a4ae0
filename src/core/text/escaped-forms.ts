const ENTITIES: Readonly<Record<string, string>> = {
  '&': 'amp',
  '<': 'lt',
  '>': 'gt',
  '"': 'quot',
};

/** The value as it is, and as JSON, a URL or HTML would carry it. */
export function escapedForms(value: string): string[] {
  const inJson = (text: string): string => JSON.stringify(text).slice(1, -1);
  const [json, url] = [inJson(value), encodeURIComponent(value)];
  const escaped = (pattern: RegExp): string =>
    json.replace(pattern, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const html = value.replace(/[&<>"]/g, (it) => `&${ENTITIES[it]};`);
  return [
    ...[value, json, json.replaceAll('/', '\\/'), escaped(/[^ -~]/g), escaped(/[<>&]/g)],
    ...[url, url.replace(/%../g, (it) => it.toLowerCase()), url.replaceAll('%2F', '/')],
    new URLSearchParams({ '': value }).toString().slice(1),
    inJson(json),
    ...["'", '&#39;', '&#x27;'].map((apostrophe) => html.replaceAll("'", apostrophe)),
  ];
}
