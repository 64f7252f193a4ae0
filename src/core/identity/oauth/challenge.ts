/** A peer chose the scope, and it goes into a command. */
const PLAIN_SCOPE = /^\w[\w:/.,=@+-]{0,200}$/;
const MAX_SCOPES = 20;

/** RFC 9110 section 11.2. Of two challenges that give the same parameter, the first counts. */
export function challengeParameters(
  header: string | string[] | null | undefined,
): Map<string, string> {
  const text = [header].flat().join(', ');
  const pairs = [...text.matchAll(/(?<![\w-])([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))/g)];
  return new Map(
    pairs
      .reverse()
      .map(([, name = '', quoted, bare = '']) => [
        name.toLowerCase(),
        quoted?.replace(/\\(.)/g, '$1') ?? bare,
      ]),
  );
}

/** How to log in again with the old scopes and these. `server` is its URL as a message shows it. */
export function stepUpAdvice(server: string, wanted: string): string {
  const scopes = [...new Set(wanted.split(' ').filter(Boolean))];
  const isPlain = scopes.length <= MAX_SCOPES && scopes.every((scope) => PLAIN_SCOPE.test(scope));
  const flags = (isPlain && scopes.length > 0 ? scopes : ['SCOPE']).map(
    (it) => `--add-scope ${it}`,
  );
  const url = /^[\w:/.@%[\]~+-]+$/.test(server) ? server : 'URL';
  return `Run "acle login ${url} ${flags.join(' ')}".`;
}
