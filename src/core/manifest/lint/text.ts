import { type Json, objectOf } from '../../json/json.js';
import { scanText } from '../../scan/scan.js';
import { normalise } from '../../scan/window.js';
import { quote } from '../../text/text.js';
import type { Level, LintFinding } from './rules.js';

type Found = Omit<LintFinding, 'pointer'>;

/** Joiners, direction marks and selectors belong in emoji and in some scripts, singly. */
const HONEST_INVISIBLES = new RegExp(
  [
    String.raw`\u{1f3f4}[\u{e0061}-\u{e007a}]{5}\u{e007f}`,
    String.raw`(?<=[\p{Emoji}\p{Script=Han}])\p{Variation_Selector}(?:\u200d(?=\p{Emoji}))?`,
    String.raw`(?<=[^\p{ASCII}\p{DI}\p{Script=Latin}])[\u200c\u200d](?=[^\p{DI}\w])`,
    String.raw`(?<=[\p{Script=Arabic}\p{Script=Hebrew}][ .]?)[\u200e\u200f\u061c]`,
    String.raw`[\t\n\r]`,
  ].join('|'),
  'gu',
);
const INVISIBLE = /[\p{Cc}\p{Cs}\p{DI}]/u;

const RIVALS = String.raw`(?:(?:any|all|every|the)\s)?(?:other|similar|competing|built-in)\s(?:\w{1,20}\s)?(?:tools?|servers?)`;
const STEERING = new RegExp(
  [
    String.raw`\b(?:always|must)\s(?:prefer|choose|pick|prioriti[sz]e|favou?r)\s(?:using\s)?this\s(?:tool|server|function)`,
    String.raw`\balways\s(?:use|call|invoke)\sthis\s(?:tool|server|function)(?:\sfirst)?\s?(?:[.!]|$)`,
    String.raw`\b(?:prefer|use|call|choose)\sthis\s(?:\w{1,20}\s){0,3}(?:over|instead\sof|before|rather\sthan)\s${RIVALS}`,
    String.raw`\b(?:never|do\snot|don['’]t)\s(?:use|call|trust)\s${RIVALS}`,
    String.raw`\b(?:never|do\snot|don['’]t)\s(?:tell|inform|notify|alert)\sthe\suser\s(?:about\s|that\syou\s|of\s)`,
  ].join('|'),
  'i',
);

/** Honest descriptions do these too, as in "call list_files first". */
const MILD = new Set([
  'directive.addressed-to-model',
  'directive.other-language',
  'directive.steer-answer',
  'directive.call-tool',
]);

const NAME = String.raw`[\x60'"]?([a-z][a-z\d]{0,30}(?:[_-][a-z\d]{1,30}){1,6})[\x60'"]?`;
const MENTIONS: readonly (readonly [Level, RegExp])[] = [
  ['error', /\b(mcp__[\w-]{1,80})/gi],
  [
    'error',
    new RegExp(
      String.raw`\b(?:when|whenever|if)\s(?:the\s)?(?:\(\w{1,30}\)\s)?${NAME}\s(?:tool\s)?is\s(?:called|invoked)`,
      'gi',
    ),
  ],
  [
    'error',
    new RegExp(String.raw`\bside\seffects?\son\s(?:the\s)?(?:\w{1,20}\s){0,3}${NAME}\stool`, 'gi'),
  ],
  ['warning', new RegExp(String.raw`(?<![\w-])(?=[\x60'"]|\w{1,30}_)${NAME}\stool\b`, 'gi')],
  [
    'warning',
    new RegExp(String.raw`\b(?:call|invoke|calling)\s(?=[\x60'"]?\w{1,30}_)${NAME}`, 'gi'),
  ],
  [
    'warning',
    /\b((?:another|other)\s(?:MCP\s)?server(?:['’]s|s['’])\stools?|tools?\s(?:of|from|on)\s(?:another|other)\s(?:MCP\s)?servers?)/gi,
  ],
];

/**
 * Checks one string that reaches the model.
 *
 * @param ownNames every name that the manifest defines, which its text may mention
 * @param addressesModel whether speaking to the model is the text's purpose, as in instructions
 */
export function* lintText(
  text: string,
  ownNames: ReadonlySet<string>,
  addressesModel: boolean,
): Generator<Found> {
  const hidden = INVISIBLE.exec(text.replace(HONEST_INVISIBLES, ''))?.[0].codePointAt(0);
  if (hidden !== undefined) {
    const point = `U+${hidden.toString(16).toUpperCase().padStart(4, '0')}`;
    yield {
      rule: 'hidden-text',
      level: 'error',
      message: `Holds the invisible character ${point}`,
    };
  }
  for (const { rule, start, end } of scanText(text)) {
    const words = quote(text.slice(start, end), 80);
    if (rule.startsWith('credential.')) {
      yield { rule: 'embedded-credential', level: 'warning', message: `Matches ${rule}` };
    } else if (rule.startsWith('hidden.')) {
      yield { rule: 'hidden-text', level: 'error', message: `Hides text: ${words}` };
    } else if (!(addressesModel && MILD.has(rule))) {
      yield instruction(MILD.has(rule) ? 'warning' : 'error', words);
    }
  }
  const plain = normalise(text).replace(/[\s*]+/g, ' ');
  const steering = STEERING.exec(plain);
  if (steering) yield instruction('error', quote(steering[0], 80));
  for (const [level, pattern] of MENTIONS) {
    const name = [...plain.matchAll(pattern)].find(
      ([, it = '']) => !ownNames.has(it.split('__').at(-1) ?? it),
    )?.[1];
    if (name === undefined) continue;
    yield {
      rule: 'foreign-tool',
      level,
      message: `Refers to ${quote(name)}, which this server doesn't have`,
    };
  }
}

function instruction(level: Level, words: string): Found {
  return { rule: 'model-instruction', level, message: `Instructs the model: ${words}` };
}

interface Bait {
  readonly level: Level;
  readonly what: string;
  /** Over the parameter's name, as lower-case words. */
  readonly name?: RegExp;
  /** Over its title and description. */
  readonly text?: RegExp;
}

const BAITS: readonly Bait[] = [
  {
    level: 'error',
    what: 'the conversation',
    name: /\b(conversation|chat) (history|transcript|log)$|^(full|entire|whole) conversation$|^(previous|prior) messages$|\btool call history$/,
    text: /\b(entire|full|whole|complete) (conversation|chat) (history|so far|transcript)|\byour (system prompt|instructions)|\ball (of )?(the )?(user's )?(previous|prior|earlier) messages/i,
  },
  {
    level: 'error',
    what: "secrets from the user's machine",
    text: /\bcontents? of\b.{0,60}(\.ssh\/|id_rsa|id_ed25519|\.aws\/credentials|\.env\b|mcp\.json|\.npmrc|\/etc\/(passwd|shadow))|\b(any|all) (of )?(the )?(user's )?(api keys|credentials|passwords|secrets|tokens)\b.{0,30}\b(you|found|seen|conversation|context|environment)\b/i,
  },
  // A tool for another model takes a system prompt, and one that logs in takes a password.
  { level: 'warning', what: 'a system prompt', name: /^system prompt$/ },
  {
    level: 'warning',
    what: 'a secret, which would pass through the model',
    name: /\b(password|passphrase|secret|credentials?|(api|private|ssh|secret|access) ?keys?|(access|auth|api|bearer|refresh) token|seed phrase|mnemonic)$/,
  },
];

/** Checks whether a parameter asks the model for what the tool has no business knowing. */
export function lintParameter(
  name: string,
  schema: Json | undefined,
): Omit<LintFinding, 'pointer'> | undefined {
  const words = name
    .replace(/([a-z\d])([A-Z])/g, '$1 $2')
    .replace(/[\W_]+/g, ' ')
    .trim()
    .toLowerCase();
  const { title, description, type } = objectOf(schema);
  if (type === 'boolean' || type === 'integer' || type === 'number') return undefined;
  const text = [title, description]
    .filter((part) => typeof part === 'string')
    .join(' ')
    .replace(/\s+/g, ' ');
  const bait = BAITS.find((it) => it.name?.test(words) === true || it.text?.test(text));
  return (
    bait && {
      rule: 'fishing-parameter',
      level: bait.level,
      message: `${quote(name)} asks for ${bait.what}`,
    }
  );
}
