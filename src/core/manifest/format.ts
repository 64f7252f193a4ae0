import { type Static, type TArray, type TOptional, type TString, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  own,
  pointerSegments,
} from '../json/json.js';
import { AnyObject, closed, Digest, mapOf, oneOf } from '../json/shape.js';
import { quote, suggest } from '../text/text.js';

export const NEWEST_FORMAT = 2;

/** The keys that came after format 1, as JSON Pointers in which `*` is any member or item. */
const FORMAT_2_KEYS = [
  '/launch',
  '/eager',
  '/workload/packageJson',
  '/server/state',
  '/server/unixSockets',
  '/server/listens',
  '/tools/*/untrusted',
  ...['/server', '/tools/*'].flatMap((at) => [`${at}/requests/*/body`, `${at}/requests/*/query`]),
  ...['tools', 'prompts', 'resourceTemplates'].map((list) => `/${list}/*/variesAt`),
];

export const RISKS = ['low', 'medium', 'high'] as const;

export const Risk = oneOf(RISKS, 'How much authority and how fresh an appraisal a call needs.');
export type Risk = (typeof RISKS)[number];

function list(description: string): TOptional<TArray<TString>> {
  return Type.Optional(Type.Array(Type.String({ minLength: 1 }), { description }));
}

/** A tool, prompt or resource template exactly as the server lists it. */
const Definition = Type.Unsafe<JsonObject>({
  ...Type.Object({}),
  description: 'Exactly as the server lists it, unknown fields included.',
});

const pinned = {
  definition: Definition,
  alternates: Type.Optional(
    Type.Array(Definition, {
      description: 'Other forms that the server lists, in another revision or to another client.',
    }),
  ),
  varies: Type.Optional(
    Type.Array(oneOf(['description', 'title']), {
      description: 'Text that may differ at run time. Clients still see the signed text.',
    }),
  ),
  variesAt: Type.Optional(
    Type.Array(Type.String({ pattern: '^/' }), {
      description: 'JSON Pointers to other parts that differ between launches. Format 2.',
    }),
  ),
};

const Pinned = closed(pinned);
export type Pinned = Static<typeof Pinned>;

export const Operation = oneOf(['read', 'write', 'delete', 'execute', 'admin']);
export type Operation = Static<typeof Operation>;

const Endpoints = Type.Array(Type.String());

const RequestRule = closed({
  endpoint: Type.String({ description: 'HOST:PORT. It then takes only what some rule matches.' }),
  match: Type.String({ maxLength: 1000, examples: ['POST /repos/{owner}/{repo}/issues'] }),
  body: Type.Optional(
    Type.Unsafe<JsonObject | readonly Json[]>({
      ...Type.Union([Type.Object({}), Type.Array(Type.Unknown())]),
      description: 'The only members that a JSON or form body may hold. Format 2.',
    }),
  ),
  query: Type.Optional(
    Type.Unsafe<JsonObject>({
      ...Type.Object({}),
      description: "The only parameters that the URL's query may hold. Format 2.",
    }),
  ),
  effects: Type.Optional(mapOf(Type.Integer({ minimum: 1 }), 'What each such request does.')),
});
export type RequestRule = Static<typeof RequestRule>;

const Secret = closed(
  {
    endpoints: Endpoints,
    headers: list('The only headers that may carry it. By default, any named like a credential.'),
    query: list('The query parameters that may carry it.'),
  },
  'The server gets a placeholder, and the gate puts the value into requests to these endpoints.',
);
export type Secret = Static<typeof Secret>;

const ToolProfile = closed({
  ...pinned,
  risk: Risk,
  operation: Type.Optional(Operation),
  object: Type.Optional(
    Type.String({
      pattern: '^/',
      description: 'A JSON Pointer to the argument that names what the call acts on.',
    }),
  ),
  data: list('The classes of data that the tool handles, such as "financial".'),
  untrusted: Type.Optional(
    Type.Boolean({ description: 'Its result may hold text that strangers wrote. Format 2.' }),
  ),
  endpoints: list('HOST:PORT, open only while an admitted call to this tool runs.'),
  reads: list('Paths that the tool may read.'),
  writes: list('Paths that the tool may read and write.'),
  effects: Type.Optional(mapOf(Type.Integer({ minimum: 0 }), 'Side effects for each call.')),
  requests: Type.Optional(Type.Array(RequestRule, { description: 'What a call may request.' })),
  flows: Type.Optional(mapOf(Endpoints, 'By JSON Pointer, where alone an argument may be sent.')),
  outputSchema: Type.Optional(AnyObject),
});
export type ToolProfile = Static<typeof ToolProfile>;

const Workload = closed(
  {
    files: Type.Array(Type.String({ minLength: 1 }), { minItems: 1 }),
    digest: Digest,
    package: Type.Optional(
      closed(
        { registry: oneOf(['npm', 'pypi']), name: Type.String(), version: Type.String() },
        'The exact release that `npx` or `uvx` installs.',
      ),
    ),
    packageJson: Type.Optional(
      closed(
        { source: Digest, packed: Digest },
        'The digests of package.json as it was drafted, and of what it says once packed. Format 2.',
      ),
    ),
  },
  "The server's code. A manifest of a remote server has none.",
);
export type DeclaredWorkload = Static<typeof Workload>;

/** The patterns keep out all that an installer could take for a flag, a path, a URL or a range. */
export const Launch = closed(
  {
    registry: oneOf(['npm', 'pypi']),
    package: Type.String({ pattern: '^(@\\w[\\w.~-]*/)?\\w[\\w.~-]*$', maxLength: 214 }),
    version: Type.String({ pattern: '^\\d[\\w.!+-]*$', maxLength: 255 }),
    command: Type.String({
      pattern: '^\\w[\\w.-]*$',
      maxLength: 214,
      description: "One of the package's commands.",
    }),
    args: Type.Optional(
      Type.Array(Type.String({ maxLength: 4096 }), {
        maxItems: 100,
        description: "The server's own. They may hold ${name}.",
      }),
    ),
  },
  'How `acle add` installs and starts the server. Format 2.',
);
export type Launch = Static<typeof Launch>;

const Server = closed(
  {
    endpoints: list('HOST:PORT, open at any time.'),
    blocked: list('Endpoints that the server tries and works without. Refused, and end nothing.'),
    reads: list("Paths that the server may read. ${name} is the operator's to bind."),
    writes: list('Paths that the server may read and write.'),
    env: list('Names of the environment variables that the server may receive.'),
    state: Type.Optional(
      Type.Boolean({ description: 'Gives the server a private home that lasts. Format 2.' }),
    ),
    unixSockets: Type.Optional(
      Type.Boolean({
        description:
          "Allows unix sockets even where the kernel can't keep the host's apart. Format 2.",
      }),
    ),
    listens: Type.Optional(
      Type.Array(Type.Integer({ minimum: 1, maximum: 65_535 }), {
        description: 'The loopback ports on which the host can reach a wrapped server. Format 2.',
      }),
    ),
    secrets: Type.Optional(mapOf(Secret, 'By the name of its environment variable.')),
    requests: Type.Optional(Type.Array(RequestRule, { description: 'Allowed at any time.' })),
    flows: Type.Optional(
      mapOf(Endpoints, "By data class, where alone its tools' arguments may be sent."),
    ),
  },
  'What the server is allowed at any time.',
);

const Waiver = closed(
  {
    rule: Type.String({ minLength: 1 }),
    at: Type.String({ pattern: '^/', description: "The finding's JSON Pointer, exactly." }),
    reason: Type.String({ pattern: '\\S' }),
  },
  'A lint finding that the author stands by. Operators still see it, with the reason.',
);

export const Manifest = closed({
  $schema: Type.Optional(Type.String()),
  format: Type.Integer({ minimum: 1, maximum: NEWEST_FORMAT }),
  name: Type.String({
    pattern: '^[A-Za-z0-9.-]+/[A-Za-z0-9._-]+$',
    maxLength: 200,
    description: 'A namespace, a slash and a name, such as "com.example/files".',
  }),
  version: Type.String({ minLength: 1, maxLength: 255 }),
  description: Type.Optional(Type.String()),
  revisions: list('The MCP revisions that the server answered in when the manifest was drafted.'),
  workload: Type.Optional(Workload),
  launch: Type.Optional(Launch),
  eager: Type.Optional(
    Type.Boolean({ description: 'Whether `connect --lazy` must launch it at once. Format 2.' }),
  ),
  server: Type.Optional(Server),
  instructions: Type.Optional(Type.String({ description: "The server's text for the model." })),
  tools: mapOf(ToolProfile, 'By name.'),
  prompts: Type.Optional(mapOf(Pinned, 'By name.')),
  resourceTemplates: Type.Optional(
    mapOf(Pinned, 'By URI template. If it is empty, the server listed no resources either.'),
  ),
  waivers: Type.Optional(Type.Array(Waiver)),
});
export type Manifest = Static<typeof Manifest>;

/** Where a manifest first uses a key that makes it format 2, if it does. */
export function format2KeyIn(manifest: Manifest): string | undefined {
  const find = (value: Json | undefined, [key, ...rest]: string[], at: string): string[] => {
    if (key === undefined) return value === undefined ? [] : [at];
    const members = isArray(value) || isObject(value) ? Object.entries(value) : [];
    return members
      .filter(([name]) => key === '*' || name === key)
      .flatMap(([name, member]) => find(member, rest, childPointer(at, name)));
  };
  return FORMAT_2_KEYS.flatMap((pointer) => find(manifest, pointerSegments(pointer), ''))[0];
}

export function profileOf(manifest: Manifest, tool: string): ToolProfile {
  const profile = own(manifest.tools, tool);
  if (profile) return profile;
  const near = suggest(tool, Object.keys(manifest.tools)) || ' List the tools to see their names.';
  throw new AcleError(
    'tool_undeclared',
    `${manifest.name} declares no tool ${quote(tool)}.${near}`,
  );
}

/** Where the manifest doesn't say, only a low-risk tool that declares no change is a read. */
export function operationOf({
  operation,
  risk,
  writes = [],
  effects = {},
}: ToolProfile): Operation {
  if (operation !== undefined) return operation;
  return risk === 'low' && writes.length + Object.keys(effects).length === 0 ? 'read' : 'write';
}

export function higherRisk(a: Risk, b: Risk): Risk {
  return RISKS.indexOf(a) >= RISKS.indexOf(b) ? a : b;
}

/** Every form in which a definition was signed. */
export function formsOf({ definition, alternates = [] }: Pinned): JsonObject[] {
  return [definition, ...alternates];
}
