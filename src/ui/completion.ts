export const SHELLS = ['bash', 'zsh', 'fish'] as const;

/** A command's words, such as `['gate', 'serve']`, and the names of its flags. */
export interface Completable {
  readonly words: readonly string[];
  readonly flags: readonly string[];
}

/** A script that completes commands and flags, and leaves all else to file names. It runs no acle. */
export function completionScript(
  shell: (typeof SHELLS)[number],
  commands: readonly Completable[],
): string {
  if (shell === 'fish') return fishScript(commands);
  const prelude =
    'autoload -Uz compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\n';
  return (shell === 'zsh' ? prelude : '') + bashScript(commands);
}

/** What may follow `acle`, under the empty key, and what may follow each topic. */
function nextWords(commands: readonly Completable[]): Map<string, Set<string>> {
  const next = new Map<string, Set<string>>();
  for (const { words } of commands) {
    words.forEach((word, index) => {
      const before = words.slice(0, index).join(' ');
      next.set(before, (next.get(before) ?? new Set<string>()).add(word));
    });
  }
  return next;
}

function bashScript(commands: readonly Completable[]): string {
  const topics = [...nextWords(commands)].map(
    ([before, words]) => `    '${before && `${before} `}') words='${[...words].join(' ')}' ;;`,
  );
  const flags = commands.map(({ words, flags: names }) => {
    const list = names.map((name) => `--${name}`).join(' ');
    return `    '${words.join(' ')} '*) [[ $current == -* ]] && words='${list}' ;;`;
  });
  return `_acle() {
  local current=\${COMP_WORDS[COMP_CWORD]} before='' words='' index
  for ((index = 1; index < COMP_CWORD; index++)); do before+="\${COMP_WORDS[index]} "; done
  case $before in
    *' -- '*) ;;
${[...topics, ...flags].join('\n')}
  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _acle acle`;
}

function fishScript(commands: readonly Completable[]): string {
  const typed = `function __acle_typed
  set -l words (commandline -opc)
  string match -qr -- $argv[1] "$words[2..]"
end`;
  const topics = [...nextWords(commands)].map(
    ([before, words]) =>
      `complete -c acle -f -n "__acle_typed '^${before}\\$'" -a '${[...words].join(' ')}'`,
  );
  const flags = commands.map(({ words, flags: names }) => {
    const list = names.map((name) => `-l ${name}`).join(' ');
    return `complete -c acle -n "__acle_typed '^${words.join(' ')}( |\\$)'" ${list}`;
  });
  return [typed, ...topics, ...flags].join('\n');
}
