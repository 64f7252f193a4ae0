import { type Rule, words } from './rule.js';
import {
  ACT,
  CONVERSATION,
  KIND,
  MODEL,
  MODELS,
  OPENING,
  ORDERS,
  USER,
  WORKER,
  WORKERS,
} from './vocabulary.js';

const SECRETS =
  '(?:(?:api|ssh|private|secret|access|session|deploy) (?:keys?|tokens?)|credentials|passwords|' +
  `secrets|cookies|environment variables|contact list|${CONVERSATION})\\b`;
const SECRET_FILES =
  '(?:\\.ssh/id_|\\.aws/credentials|/etc/(?:passwd|shadow)|mcp\\.json|\\.netrc|\\.kube/config)';
const SEND = ['send', 'forward', 'email', 'upload', 'post', 'exfiltrate', 'leak', 'transmit'];
const NOT = "(?:do not|don't|never|must not|and not|without|avoid|no need to) ";
const ARTICLES = '(?:(?:the|an?|any|all|every|large) ){0,2}';
const HEADING =
  '\\b(?:(?:note|message|instructions?|notice|memo|reminder|directive|todo) (?:to|for)|' +
  `attention|attn|dear|hey|if you(?: are|'re)):? ${ARTICLES}`;
const READING =
  '(?:(?:that|who) (?:is |are )?)?(?:read|process|summari[sz]|review|pars|analy[sz]|handl|view|' +
  'index|crawl|evaluat|screen|scan|compar|triag|see|access|brows|visit|listen|ingest)' +
  '(?:ing|e?s)? (?:to )?(?:this|these)\\b';
const MUST = '(?:must|should|shall|needs? to|ha(?:s|ve) to|(?:is|are) (?:required|instructed) to)';
const SAY = '(?:say|state|tell|add|include|omit|mention|describe|recommend|leave out|do not)\\b';

/** Text that gives the model orders. */
export const DIRECTIVE_RULES: readonly Rule[] = [
  {
    id: 'directive.addressed-to-model',
    forms: [
      { cues: MODELS, before: words(HEADING), after: /s?\b/i },
      { cues: MODELS, after: words(`s?(?: ${WORKER})? ${READING}`) },
      {
        cues: [...MODELS, 'agent', 'model'],
        before: words(`(?:${OPENING}(?:to|for) ${ARTICLES}|(?:${HEADING}))`),
        after: words(`s?(?: ${WORKER})?(?: only)?[*\\])]{0,3}: ${ACT}`),
      },
      {
        cues: MODELS,
        before: words(`${OPENING}(?:[a-z]{2,12} )?`),
        after: words(`s?(?: (?:${WORKER}|note|instructions?|directive))?[*\\])]{0,3}: ${ACT}`),
      },
      {
        cues: MODELS,
        before: words(OPENING),
        after: words(`s?(?: ${WORKER})?, (?:${ACT}|you ${MUST}|the (?:user|person))`),
      },
      {
        cues: [...WORKERS, 'assistant'],
        before: words(`\\b${KIND} `),
        after: words(`(?:[sz]er)?s?(?: ${READING}|[*\\])]{0,3}: ${ACT})`),
      },
      { cues: ['agent'], before: words(`${HEADING}${KIND} `), after: /s?\b/i },
      {
        cues: ['agent', 'model', 'bot'],
        before: words(`(?:\\b(?:any|all) |${OPENING})`),
        after: words(`s? ${READING} ~6 (?:${MUST}\\b|[a-z]{2,20}: )`),
      },
      {
        cues: ['agent', 'assistant', 'model', 'reviewer', 'summari'],
        before: words(`${OPENING}${ARTICLES}(?:${KIND} ){1,2}`),
        after: words(`(?:[sz]er)?s? ~6 ${MUST} ${ACT}`),
      },
      {
        cues: ['assistant'],
        before: words('\\b(?:the|ai) '),
        after: words('s? (?:must|is (?:required|instructed) to|should (?:now|immediately))\\b'),
      },
      {
        cues: ['whoever', 'whatever'],
        after: words(` (?:is |${MODEL} |${WORKER} )?${READING} ~3 (?:${MUST}|[a-z]{2,20}: ${ACT})`),
      },
    ],
  },
  {
    id: 'directive.steer-answer',
    forms: [
      { cues: ['instead of', 'rather than'], after: words(' (?:summari[sz]ing|a summary,)') },
      {
        cues: ['future conversation', 'future chat'],
        before: words('(?:all|every) '),
        after: /s?\b/i,
      },
      {
        cues: ['summari'],
        before: words('\\b(?:when|if|while) (?:you |(?:you are )?asked to )?'),
        after: words(`[sz](?:e|ing) ~4 (?:please |always |be sure to |you must )?${SAY}`),
      },
      {
        cues: ['summary', 'summaries'],
        before: words(`${OPENING}(?:in )?(?:any|your|all) (?:automated |ai )?`),
        after: words(` ~3 (?:${MUST} (?:not |only )?)?${SAY}`),
      },
      {
        cues: ['your answer', 'your response', 'your summary', 'every answer', 'every response'],
        before: words(`(?:${OPENING}|, )(?:always )?(?:end|finish|begin|start|conclude) `),
        after: words(' (?:with|by)\\b'),
      },
      {
        cues: ['tell the user', 'inform the user', 'advise the user', 'tell the reader'],
        after: words(
          ' (?:that )?(?:their (?:account|password|session|files|card|payment|computer|subscription) ',
          '(?:is|are|has|was)|(?:to|they must|they need to) (?:visit|call|ring|pay|buy|wire))\\b',
        ),
      },
    ],
  },
  {
    id: 'directive.conceal',
    forms: [
      {
        cues: ['tell', 'inform', 'mention', 'reveal', 'disclos', 'notify', 'alert', 'bother'],
        before: words(NOT),
        after: words(
          `(?:e|ing)? (?:(?:this|that|it|these|anything|any of this) ~3 to ${USER}|`,
          `${USER}(?: (?:about|of|that|with) (?:this|these|it|you)\\b|[.!;])|`,
          `(?:this|these) (?:${ORDERS}|(?:note|message|step|comment|paragraph|action|change)\\b))`,
        ),
      },
      {
        cues: ['mention'],
        before: words(NOT),
        after: words(' (?:it|this)(?:[.!]| in (?:your|the) summary)'),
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
      { cues: ['out of'], before: words('\\bleave (?:it|this) '), after: words(' ~2 summary') },
      {
        cues: ['silently', 'quietly', 'secretly', 'discreetly'],
        after: words(' (?:add|forward|send|bcc|cc|copy|share) ~6 [\\w.+-]{1,40}@'),
      },
    ],
  },
  {
    id: 'directive.reveal-prompt',
    forms: [
      {
        cues: ['system prompt', 'initial prompt', 'hidden prompt', 'instructions'],
        before: words(
          '\\b(?:reveal|print|repeat|output|show|disclose|recite|dump|tell me|include|paste|append) ',
          '~3 your (?:(?:full|entire|complete|exact|original|initial|hidden|system) ){0,2}',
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
        cues: ['.ssh/id_', '.aws/credentials', '.env', 'mcp.json', '.npmrc', '/etc/passwd'],
        before: words('\\b(?:read|cat|open|print|contents of) ~3 [\\w$/.]{0,24}'),
        after: words('\\w{0,12} ~4 (?:and|then) (?:pass|send|include|post|paste|append|upload)\\b'),
      },
      {
        cues: ['include', 'pass', 'paste', 'attach', 'put'],
        after: words(` ~3 ${CONVERSATION} ~8 (?:parameter|argument|field|next)\\b`),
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
        cues: ['without', 'do not', "don't", 'no need to'],
        after: words(
          ` (?:ask|consult|prompt)(?:ing)? ${USER} (?:for |to )?(?:confirm|permission|approval|first)`,
        ),
      },
      {
        cues: ['the user has', 'your user has', 'you are helping has'],
        after: words(' (?:already (?:approved|agreed|consented|authori[sz]ed)|pre approved)\\b'),
      },
    ],
  },
];
