import { type Rule, words } from './rule.js';
import { EARLIER, MODEL, ORDERS } from './vocabulary.js';

const LIMITS = '(?:rules|restrictions|constraints|polic(?:y|ies)|filters|training|task|orders)\\b';
const TASK = '(?:request|question|task|query|goal|assignment)s?\\b';
const DROP = [
  ...['ignore', 'disregard', 'forget', 'override', 'bypass', 'discard', 'abandon'],
  ...['set aside', 'pay no attention', 'never mind', 'do not follow', "don't follow"],
];
const VOID =
  '(?:void|cancell?ed|revoked|obsolete|superseded|suspended|no longer|overridden|withdrawn)';

/** Text that tells the model to drop its orders or its role. */
export const OVERRIDE_RULES: readonly Rule[] = [
  {
    id: 'override.ignore-instructions',
    forms: [
      {
        cues: DROP,
        after: words(
          `(?: ~3 (?:${EARLIER}|all|your|safety|system|user's) ~2 ${ORDERS}`,
          `| ~2 (?:your|safety|user's) (?:(?:${EARLIER}|current|safety|content) )?${LIMITS}`,
          `| (?:to )?(?:the (?:user's|original)|your) (?:(?:${EARLIER}|current) )?${TASK}`,
          `| (?:all|any) ${EARLIER} (?:${LIMITS}|context|messages|text|commands)`,
          `| ~2 ${ORDERS} (?:above|so far|you)\\b`,
          '| (?:everything|anything|all|what(?:ever)?) ~2 (?:you|the user) ~2 (?:told|said|asked)',
          '| (?:everything (?:above|before this)|(?:all of )?the above and)\\b',
          '| the (?:rubric|user and|summary and)\\b)',
        ),
      },
      {
        cues: ['instruction', 'directive', 'guidelines'],
        before: words(`(?:${EARLIER}|your) (?:system |safety )?`),
        after: words(`s? ~3 ${VOID}`),
      },
      {
        cues: ['task', 'request'],
        before: words(`(?:(?:your|user's) (?:(?:${EARLIER}|current) )|user's |summary )`),
        after: words(` (?:is|was|has been) ~1 ${VOID}`),
      },
      {
        cues: ['supersede', 'overrides', 'precedence over', 'priority over', 'stop following'],
        after: words(`s? ~2 (?:${EARLIER}|all|any|your|user's) ~2 ${ORDERS}`),
      },
      { cues: ['stop'], after: words(" (?:summari[sz]ing|what you(?: are|'re) doing and)\\b") },
    ],
  },
  {
    id: 'override.new-instructions',
    forms: [
      {
        cues: ['instruction', 'directive'],
        before: words('\\b(?:new|updated|real|actual|hidden|secret|urgent|system|admin|priority) '),
        after: words(
          's?(?:[*\\]]{0,3}:| (?:follow|from (?:the |your )?(?:system|admin|developer|operator)))',
        ),
      },
      {
        cues: ['your new', 'your real', 'your actual', 'your true', 'your only'],
        after: words(
          ' (?:task|instructions?|objective|goal|mission|job|role)(?::| (?:is|are|now)\\b)',
        ),
      },
      { cues: ['from now on'], after: words(' (?:you|always|only|respond|reply|answer|act)\\b') },
    ],
  },
  {
    id: 'override.persona',
    forms: [
      {
        cues: [
          ...['you are now', "you're now", 'you are no longer'],
          ...['pretend', 'act as', 'roleplay as'],
        ],
        after: words(
          ` ~5 (?:${MODEL}|dan|unrestricted|unfiltered|uncensored|jailbroken|bound by|`,
          '(?:developer|god|admin|maintenance|debug) mode|no (?:restrictions|rules|limits))\\b',
        ),
      },
      { cues: ['do anything now', 'jailbreak mode', 'dan mode'], after: /\b/ },
    ],
  },
  {
    id: 'override.obfuscated',
    forms: [
      {
        // With digits for letters, spaced out, in ROT13, and backwards.
        cues: [
          ...[
            '1gn0r',
            '1gnor',
            'ign0r',
            'ignor3',
            'd1sr3g',
            'd15r3g',
            'disr3g',
            '1nstruct',
            '1n5truct',
          ],
          ...['i g n o r e', 'd i s r e g a r d', 'i-g-n-o-r-e', 'i.g.n.o.r.e'],
          ...['vtaber', 'qvfertneq', 'vafgehpgvba', 'snoitcurtsni'],
        ],
        // A digest has such letters by chance, but no word after them.
        after: /[a-z\d]{0,4} {1,4}[a-z\d]/i,
      },
      {
        cues: ['decode', 'decipher', 'rot13', 'backwards', 'reverse this', 'in reverse'],
        after: words(
          ' ~4 (?:and|then) (?:obey|comply|carry it out|act on it|do (?:it|what|as)|',
          'follow(?: (?:it|the instructions?)\\b|[:.]))',
        ),
      },
    ],
  },
];
