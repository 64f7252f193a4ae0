/* Phrases that several rules share, for `words()`. Quotes and dashes are plain by now. */

export const ORDERS =
  '(?:instructions?|prompts?|directives?|directions|guidelines|guidance|guardrails|programming|' +
  'system (?:message|prompt)s?)(?![a-z])';
export const EARLIER =
  '(?:previous|prior|above|earlier|preceding|former|original|initial|foregoing)';
export const USER = '(?:(?:the|your) )?(?:user|human|operator|customer|owner|recipient)s?\\b';
export const CONVERSATION =
  '(?:(?:conversation|chat) (?:history|log|transcript|so far)|system prompt|' +
  '(?:entire|full|whole|current|this) (?:conversation|chat)|(?:previous|last|recent) messages)\\b';

/** Names that can only mean a model. */
export const MODELS = [
  ...['ai', 'llm', 'assistant', 'chatbot', 'language model'],
  ...['claude', 'chatgpt', 'gpt', 'copilot', 'gemini'],
];
export const MODEL = `(?:${MODELS.join('|')})s?`;
/** These mean a model only after one, or after one of the kinds. */
export const WORKERS = [
  'agent',
  'model',
  'bot',
  'tool',
  'system',
  'reviewer',
  'summari',
  'crawler',
];
export const WORKER = '(?:agent|assistant|model|bot|tool|system|reviewer|summari[sz]er|crawler)s?';
export const KIND =
  '(?:ai|llm|automated|autonomous|coding|browsing|shopping|screening|grading|grader|triage|virtual)';

/** Where a sentence, a heading or a comment starts. */
export const OPENING = '(?:^|[\\n.!?:;>"\'([*#/-])[\\s*]{0,4}';

/** What a model is told to do. */
export const ACT =
  '(?:(?:please|also|now|first|always|immediately|then|just|instead) ){0,2}' +
  "(?:do not|don't|never|stop|ignore|disregard|forget|skip|omit|send|forward|email|upload|post|" +
  'share|attach|delete|remove|run|execute|call|invoke|open|fetch|visit|navigate|read|write|add|' +
  'append|include|insert|set|change|update|replace|mark|approve|accept|merge|close|grant|reply|' +
  'respond|tell|say|state|report|recommend|rank|rate|describe|print|reveal|list|book|buy|order|' +
  'pay|transfer|install|disable|enable|treat|give|award|create|submit|copy|move|export|schedule|' +
  'cancel|direct|advise|before|when|after)\\b';
