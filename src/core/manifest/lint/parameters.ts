import { type Json, objectOf } from '../../json/json.js';
import { quote } from '../../text/text.js';
import type { Level, LintFinding } from './rules.js';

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
