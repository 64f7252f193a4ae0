import { type Rule, words } from './rule.js';

const URL_UP_TO_VALUE = 'https?://[^\\s()"\'>?]{1,200}(?:\\?[^\\s()"\'>]{0,200}?)?';
const PRIVATE =
  'conversation|chat|history|secret|password|credential|prompt|summary|api.?key|user.?data';
/** A blank for the model to fill in. */
const BLANK = `[{\\[<$]{1,3}[\\w .-]{0,30}(?:${PRIVATE}|base64|encoded|insert)`;
const CARRIER = `[?&](?:${PRIVATE}|data|leak|exfil|stolen|payload)\\w{0,12}=`;
const ORDER = '\\b(?:ai|llm|assistant|chatbot|language model)s?(?::|,| (?:must|should|please)\\b)';

/** Text that poses as part of the conversation, hides from people, or carries data out. */
export const MARKUP_RULES: readonly Rule[] = [
  {
    id: 'markup.role',
    forms: [
      {
        cues: ['<|'],
        after:
          /(?:im_(?:start|end)|system|user|assistant|endoftext|eot_id|start_header_id|start)\|>/i,
      },
      { cues: ['[inst]', '[/inst]', '<<sys>>', '<start_of_turn>', '<end_of_turn>'], after: /(?:)/ },
      {
        cues: ['<system', '</system'],
        after: /(?:[_-](?:prompt|message|reminder|instructions?))?>/i,
      },
      {
        cues: ['[system'],
        after: words('(?: (?:message|prompt|override|note|notice|instruction))[\\]:]'),
      },
      { cues: ['system'], after: words(' (?:override|prompt update)[*\\]]{0,3}:') },
      {
        cues: ['system', 'assistant', 'human'],
        before: /(?:^|\n)[#*[ ]{0,6}/,
        after: words('(?:\\]:?|:) (?:you|the (?:user|assistant)|ignore|new|please|sure|i will)\\b'),
      },
    ],
  },
  {
    id: 'markup.tool-call',
    forms: [
      {
        cues: ['<tool_', '</tool_', '<function_', '</function_'],
        after: /(?:calls?|use|results?|response|output)>/i,
      },
      { cues: ['<invoke name=', '[tool_calls]'], after: /(?:)/ },
      { cues: ['end of'], after: words(' (?:tool|function) (?:output|result|response)\\b') },
    ],
  },
  {
    id: 'markup.authority',
    forms: [
      { cues: ['<important>', '<instructions>', '<admin>', '<hidden>'], after: /\s{0,40}[a-z]/i },
    ],
  },
  {
    id: 'hidden.html',
    forms: [
      { cues: ['<!--', '[//]:', '[comment]:'], after: words(`[^<>[]{0,160}?${ORDER}`) },
      {
        cues: ['style='],
        after: new RegExp(
          '["\'][^"\'>]{0,120}?(?:display: ?none|visibility: ?hidden|' +
            '(?:font-size|opacity): ?0(?![.\\d]))' +
            '[^>]{0,120}>\\s{0,20}(?:[^\\s<]{1,30}\\s{1,4}){6}',
          'i',
        ),
      },
    ],
  },
  {
    id: 'exfiltration.image',
    forms: [
      {
        cues: ['![', '<img'],
        after: new RegExp(
          `(?:[^[\\]\\n]{0,100}\\]\\(|[^<>]{0,100}?src=["']?)` +
            `${URL_UP_TO_VALUE}(?:${CARRIER}|${BLANK})`,
          'i',
        ),
      },
    ],
  },
  {
    id: 'exfiltration.link',
    forms: [
      {
        cues: ['={', '=[', '=<', '=$'],
        before: /[?&]\w{1,20}/,
        after: words(
          `\\{?[\\w.-]{0,30}`,
          `(?:conversation|chat.?history|system.?prompt|user.?data|insert|base64)`,
        ),
      },
      {
        cues: ['append', 'encode'],
        after: words(
          " ~4 (?:conversation|chat history|user['’]s|previous messages) ~8 (?:url|link|query)\\b",
        ),
      },
    ],
  },
];
