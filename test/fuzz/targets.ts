import { bounds, endpoints } from './bounds.js';
import { httpRequests, proxyRequests, tlsHello } from './egress.js';
import { json, jsonRpc } from './messages.js';
import { auditLines, jws } from './signed.js';
import type { Target } from './target.js';
import { tpm } from './tpm.js';

export const TARGETS: Record<string, () => Target | Promise<Target>> = {
  json,
  'json-rpc': jsonRpc,
  endpoints,
  bounds,
  http: httpRequests,
  proxy: proxyRequests,
  tls: tlsHello,
  tpm,
  jws,
  audit: auditLines,
};
