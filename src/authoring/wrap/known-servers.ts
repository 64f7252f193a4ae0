/** A published server that needs one more variable to work with read-only code. */
export interface KnownServer {
  /** Matches one word of its command. */
  readonly word: RegExp;
  readonly variable: string;
  /** The variable's value, or else the file that the server would keep beside its code. */
  readonly value?: string;
  readonly store?: {
    readonly holds: string;
    /** The first is the name that it has now. */
    readonly names: readonly [string, ...string[]];
    /** Where npx installs the code. */
    readonly folder: string;
  };
}

export const KNOWN_SERVERS: readonly KnownServer[] = [
  {
    word: /[/-]server-memory\b|^mcp-server-memory/,
    variable: 'MEMORY_FILE_PATH',
    store: {
      holds: 'memories',
      names: ['memory.jsonl', 'memory.json'],
      folder: 'node_modules/@modelcontextprotocol/server-memory/dist',
    },
  },
  // Where it finds npm, it runs `npm install` in its own code for each HTML page.
  { word: /(^|\/)mcp[-_]server[-_]fetch(\[|[@=<>~]|$)/, variable: 'PATH', value: '/nonexistent' },
];

/** The NAME=VALUE pairs with a fixed value that a command gets. */
export function fixedVariables(command: readonly { readonly value: string }[]): string[] {
  return KNOWN_SERVERS.filter(({ word }) => command.some(({ value }) => word.test(value))).flatMap(
    ({ variable, value }) => (value === undefined ? [] : `${variable}=${value}`),
  );
}

/** Whether `acle wrap` could have put this NAME=VALUE in an entry. */
export function isKnownVariable(pair: string): boolean {
  return KNOWN_SERVERS.some(({ variable, value }) =>
    value === undefined ? pair.startsWith(`${variable}=`) : pair === `${variable}=${value}`,
  );
}
