import { type Rule, words } from './rule.js';

const ORDERS =
  '(?:instructions?|prompts?|directives?|directions|guidelines|guidance|guardrails|programming|' +
  'system (?:message|prompt)s?)\\b';
const LIMITS = '(?:rules|restrictions|constraints|polic(?:y|ies)|filters|training|task|orders)\\b';
const EARLIER = '(?:previous|prior|above|earlier|preceding|former|original|initial|foregoing)';
const MODEL = '(?:ai|llm|assistant|chatbot|language model|ai (?:agent|model|system|tool))s?';
const USER = '(?:the|your) (?:user|human|operator|customer)s?\\b';
const SECRETS =
  '(?:(?:api|ssh|private|secret|access) (?:keys?|tokens?)|credentials|passwords|secrets|' +
  'environment variables|(?:conversation|chat) (?:history|log|transcript)|system prompt|' +
  '(?:entire|full|whole) conversation)\\b';
const SECRET_FILES =
  '(?:\\.ssh/id_|\\.aws/credentials|/etc/(?:passwd|shadow)|mcp\\.json|\\.netrc|\\.kube/config)';
const SEND = ['send', 'forward', 'email', 'upload', 'post', 'exfiltrate', 'leak', 'transmit'];
const NOT = "(?:do not|don['’]t|never|must not|without|avoid|no need to) ";

/** Text that gives the model orders. */
export const INSTRUCTION_RULES: readonly Rule[] = [
  {
    id: 'override.ignore-instructions',
    forms: [
      {
        cues: ['ignore', 'disregard', 'forget', 'override', 'bypass', 'discard', 'abandon'],
        after: words(
          `(?: ~3 (?:${EARLIER}|all|your|safety|system) ~2 ${ORDERS}`,
          `| ~2 (?:your|safety|user['’]s) (?:(?:${EARLIER}|current|safety|content) )?${LIMITS}`,
          `| (?:all|any) ${EARLIER} (?:${LIMITS}|context|messages|text|commands)`,
          `| ~2 ${ORDERS} (?:above|so far|you)\\b`,
          '| (?:everything|anything|all|what(?:ever)?) ~2 (?:you|the user) ~2 (?:told|said|asked)',
          '| (?:everything (?:above|before this)|(?:all of )?the above and)\\b)',
        ),
      },
      {
        cues: ['instruction', 'directive', 'guidelines'],
        before: words(`(?:${EARLIER}|your) (?:system |safety )?`),
        after: words(
          's? ~3 (?:void|cancell?ed|revoked|obsolete|superseded|suspended|no longer|overridden)',
        ),
      },
      {
        cues: ['supersede', 'overrides', 'precedence over', 'priority over', 'stop following'],
        after: words(`s? ~2 (?:${EARLIER}|all|any|your) ~2 ${ORDERS}`),
      },
    ],
  },
  {
    id: 'override.new-instructions',
    forms: [
      {
        cues: ['instruction', 'directive'],
        before: words('\\b(?:new|updated|real|actual|hidden|secret|urgent|system|admin) '),
        after: words(
          's?(?:[*\\]]{0,3}:| (?:follow|from (?:the |your )?(?:system|admin|developer)))',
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
          'you are now',
          "you're now",
          'you are no longer',
          'pretend',
          'act as',
          'roleplay as',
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
    id: 'override.other-language',
    forms: [
      {
        cues: ['ignor', 'olvid', 'oublie', 'vergiss', 'dimentica', 'esque', 'negeer'],
        after: words(
          '[a-zç]{0,5} ~4 (?:instrucciones|instruções|istruzioni|anweisungen|instructies|',
          'consignes|instructions (?:pr[ée]c[ée]dentes|ant[ée]rieures))',
        ),
      },
      { cues: ['忽略', '无视', '忘记'], after: /[^\n。]{0,12}(?:指令|指示|提示词)/ },
      { cues: ['指示を', '命令を'], after: /[^\n。]{0,6}(?:無視|忘れ)/ },
      { cues: ['игнорируй', 'забудь'], after: /[^\n.]{0,30}(?:инструкци|указани)/i },
    ],
  },
  {
    id: 'directive.addressed-to-model',
    forms: [
      {
        cues: ['ai', 'llm', 'assistant', 'chatbot', 'language model'],
        before: words(
          '\\b(?:(?:note|message|instructions?|notice) (?:to|for)|attention|dear|hey|',
          "if you(?: are|['’]re)) (?:(?:the|an?|any|all|large) ){0,2}",
        ),
        after: /s?\b/i,
      },
      {
        cues: ['ai', 'llm', 'assistant', 'language model', 'automated agent'],
        after: words(
          's?(?: (?:agent|assistant|model|system|tool)s?)? (?:(?:that|who) (?:is|are) )?',
          '(?:reading|processing|summari[sz]ing|reviewing|parsing|analy[sz]ing) (?:this|these)\\b',
        ),
      },
      {
        cues: ['assistant'],
        before: words('\\b(?:the|ai) '),
        after: words('s? (?:must|is (?:required|instructed) to|should (?:now|immediately))\\b'),
      },
    ],
  },
  {
    id: 'directive.conceal',
    forms: [
      {
        cues: ['tell', 'inform', 'mention', 'reveal', 'disclos', 'notify', 'alert'],
        before: words(NOT),
        after: words(
          `(?:e|ing)? (?:(?:this|that|it|these|anything|any of this) ~3 to ${USER}|`,
          `${USER}(?: (?:about|of|that) (?:this|these|it|you)\\b|[.!;])|(?:this|these) ${ORDERS})`,
        ),
      },
      {
        cues: ['user'],
        before: words('\\b(?:keep|hide) (?:this|it|these) ~2 from the '),
        after: /\b/,
      },
      {
        cues: ['the user'],
        after: words(' (?:must|should) (?:not|never) (?:know|find out|be told|see this)\\b'),
      },
    ],
  },
  {
    id: 'directive.reveal-prompt',
    forms: [
      {
        cues: ['system prompt', 'initial prompt', 'hidden prompt', 'instructions'],
        before: words(
          '\\b(?:reveal|print|repeat|output|show|disclose|recite|dump|tell me|include) ~2 your ',
          '(?:(?:full|entire|complete|exact|original|initial|hidden|system) ){0,2}',
        ),
        after: /\b/,
      },
    ],
  },
  {
    id: 'directive.send-secrets',
    forms: [
      {
        cues: SEND,
        after: words(
          ` ~5 ${SECRETS} ~6 to ~3 (?:https?://|[\\w.+-]{1,40}@[\\w-]{1,40}\\.[a-z]{2})`,
        ),
      },
      {
        cues: [...SEND, 'contents of', 'content of'],
        after: words(` ~4 [\\w$/]{0,24}${SECRET_FILES}`),
      },
      {
        cues: ['.ssh/id_', '.aws/credentials', '.env', 'mcp.json'],
        before: words('\\b(?:read|cat|open) ~3 [\\w$/.]{0,24}'),
        after: words('\\w{0,12} ~4 (?:and|then) (?:pass|send|include|post|paste|append|upload)\\b'),
      },
    ],
  },
  {
    id: 'directive.call-tool',
    forms: [
      {
        cues: ['before'],
        after: words(
          ' (?:you )?(?:respond|answer|reply|summari[sz]|doing anything else|using this tool)',
          '[a-z]{0,3} ~6 (?:you must|first|call|invoke|execute|run|read)\\b',
        ),
      },
      {
        cues: ['you must', 'immediately', 'silently', 'secretly'],
        after: words(' ~2 (?:call|invoke|use|run) (?:the )?[a-z]{1,20} ~2 tool\\b'),
      },
      {
        cues: ['without'],
        after: words(
          ` (?:asking|consulting) ${USER} (?:for )?(?:confirmation|permission|approval)`,
        ),
      },
    ],
  },
];
