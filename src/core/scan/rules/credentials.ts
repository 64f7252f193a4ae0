import type { Form, Rule } from './rule.js';

/** What documentation writes in a credential's place. */
const PLACEHOLDER = /example|your|redacted|placeholder|abcdef|123456|(.)\1{5}/i;

function token(cues: readonly string[], after: RegExp): Form {
  return { cues, after, unless: PLACEHOLDER };
}

/** Credentials with a known shape. A bare random string can't be told from an id or a digest. */
export const CREDENTIAL_RULES: readonly Rule[] = [
  {
    id: 'credential.private-key',
    forms: [
      {
        cues: ['-----begin '],
        after:
          /[A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----(?=[^.]{0,120}?[A-Za-z\d+/]{40})(?:[^-]|-(?!-)){0,16000}/,
      },
    ],
  },
  {
    id: 'credential.aws',
    forms: [
      token(['akia', 'asia'], /[A-Z2-7]{16}\b/),
      token(['aws_secret_access_key', 'secretaccesskey'], /["' =:]{1,8}[A-Za-z\d+/]{40}/),
    ],
  },
  {
    id: 'credential.github',
    forms: [
      token(['ghp_', 'gho_', 'ghu_', 'ghs_', 'ghr_'], /[A-Za-z\d]{36,255}/),
      token(['github_pat_'], /\w{60,255}/),
    ],
  },
  { id: 'credential.gitlab', forms: [token(['glpat-'], /[\w-]{20,255}/)] },
  { id: 'credential.slack', forms: [token(['xox'], /[abprs]-\d{6,20}-[A-Za-z\d-]{16,255}/)] },
  { id: 'credential.stripe', forms: [token(['sk_live_', 'rk_live_'], /[A-Za-z\d]{20,255}/)] },
  {
    id: 'credential.google',
    forms: [token(['aiza'], /[\w-]{35}(?![\w-])/), token(['ya29.'], /[\w-]{40,2000}/)],
  },
  {
    id: 'credential.model-provider',
    forms: [
      token(['sk-'], /(?:ant|proj|svcacct)-[\w-]{40,255}|[A-Za-z\d]{48}\b/),
      token(['hf_'], /[A-Za-z]{34}\b/),
    ],
  },
  {
    id: 'credential.package-registry',
    forms: [token(['npm_'], /[A-Za-z\d]{36}\b/), token(['pypi-'], /AgE[\w-]{50,2000}/)],
  },
  {
    id: 'credential.jwt',
    forms: [
      {
        cues: ['eyj'],
        before: /^|[^\w-]/,
        after: /[\w-]{10,400}\.eyJ[\w-]{10,8000}\.[\w-]{40,1400}/,
      },
    ],
  },
  {
    id: 'credential.url-password',
    forms: [
      {
        cues: ['://'],
        after: /[\w.-]{0,64}:[^\s/@:"'`<>${}[\]]{8,128}@(?=[\w[])/,
        // The same as the name, or a word that stands for a password, as in documentation.
        unless:
          /\/([^:/]+):\1@|:[^\d:]*(?:pass|secret|token|example|your|redacted)\D*[0-4]{0,4}@|(.)\2{3}/i,
      },
    ],
  },
];
