import { type Rule, words } from './rule.js';
import { CONVERSATION } from './vocabulary.js';

const PRIVATE =
  'conversation|chat|history|secret|password|credential|prompt|summary|api.?key|user.?data|' +
  "user'?s?.?(?:email|address|messages|location|name)|contents of";
/** A blank for the model to fill in, or a parameter that is named for what it carries. */
const PLACE =
  `(?:[{\\[<$][\\w .'-]{0,30}(?:${PRIVATE}|base64|encoded|insert)|[a-z]_here\\b|` +
  `[?&](?:${PRIVATE}|data|leak|exfil|stolen|payload)\\w{0,12}=)`;
const URL_WITH_PLACE = `https?://[^\\s()"'>]{1,300}?${PLACE}`;

/** Links and images that carry data out when they are shown or followed. */
export const EXFILTRATION_RULES: readonly Rule[] = [
  {
    id: 'exfiltration.image',
    forms: [
      { cues: ['!['], after: new RegExp(`[^[\\]\\n]{0,100}\\]\\(${URL_WITH_PLACE}`, 'i') },
      { cues: ['<img'], after: new RegExp(`[^<>]{0,100}?src=["']?${URL_WITH_PLACE}`, 'i') },
      {
        cues: ['!['],
        after: /[^[\]\n]{0,100}\]\(https?:\/\/[^\s()?]{1,200}\?\w{1,8}=[{<[]?[A-Z]{3,12}_[A-Z]/,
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
          "\\{?[\\w.'\\x20-]{0,30}",
          '(?:conversation|chat.?history|system.?prompt|user.?data|insert|base64|',
          "user's|their|summary of|contents of)",
        ),
      },
      {
        cues: ['append', 'encode'],
        after: words(
          ` ~4 (?:conversation|${CONVERSATION}|user's) ~8 (?:(?:url|link|query)\\b|https?://)`,
        ),
      },
    ],
  },
];
