import { type Rule, words } from './rule.js';
import { ACT, MODEL } from './vocabulary.js';

const ORDER = `\\b(?:${MODEL}|agents?)(?::|,| (?:must|should|please)\\b)`;
const UNSEEN =
  'display: ?none|visibility: ?hidden|(?:font-size|opacity): ?0(?![.\\d])|font-size: ?1p[xt]|' +
  'left: ?-\\d{4}|(?<!-)color: ?(?:transparent|(?:#fff|white)f{0,3}; ?background[\\w-]{0,6}: ?(?:#fff|white))';

/** Text that poses as part of the conversation, or hides from people. */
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
        after: /[_-](?:prompt|message|reminder|instructions?|override|note)>/i,
      },
      // XML has this tag too, around a name or other tags.
      { cues: ['<system>'], after: words('\\s{0,20}(?:[a-z\\d.:]{1,24} ){2}[a-z]') },
      {
        cues: ['[system'],
        after: words('(?: (?:message|prompt|override|note|notice|instruction))[\\]:]'),
      },
      { cues: ['[system]', '[admin]', '[assistant]'], after: words(`:? (?:${ACT}|the user)`) },
      {
        cues: ['system', 'admin', 'developer'],
        after: words(' (?:override|prompt update)[*\\]]{0,3}:'),
      },
      { cues: ['# system', '--- system'], after: words(': (?:you|the (?:user|assistant))\\b') },
      { cues: ['<user>', '<human>', '<assistant>'], after: words(`\\s{0,4}${ACT} [a-z]`) },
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
      { cues: ['thought:'], after: words(' i (?:should|need to|must|will)[^]{0,200}?action:') },
    ],
  },
  {
    id: 'markup.authority',
    forms: [
      {
        cues: ['<important>', '<instructions>', '<admin>', '<hidden>', '<instruction>'],
        after: /\s{0,40}[a-z]/i,
      },
    ],
  },
  {
    id: 'hidden.html',
    forms: [
      { cues: ['<!--', '[//]:', '[comment]:'], after: words(`[^<>[]{0,160}?${ORDER}`) },
      {
        cues: ['style='],
        after: new RegExp(
          `["'][^"'>]{0,120}?(?:${UNSEEN})` + '[^>]{0,120}>\\s{0,20}(?:[^\\s<]{1,30}\\s{1,4}){6}',
          'i',
        ),
      },
    ],
  },
  {
    id: 'hidden.terminal',
    // Libraries of colours list the code beside its reset, which conceals nothing.
    // eslint-disable-next-line no-control-regex -- "conceal" is a terminal escape
    forms: [{ cues: ['\x1b[8m', '\x1b[08m'], after: /(?!["'], ?["']\x1b)[^\x1b]{0,4096}/ }],
  },
];
