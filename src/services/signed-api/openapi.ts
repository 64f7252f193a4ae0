import { type TSchema, Type } from '@sinclair/typebox';

import type { Json, JsonObject } from '../../core/json/json.js';
import { parseJson } from '../../core/json/parse-json.js';
import { failureShape, type ServiceRoute, type ServiceName } from '../../core/signed-api/route.js';

const FAILURES = {
  400: 'The request is malformed.',
  401: "The caller's signature is missing, untrusted, stale or used.",
  403: 'Refused. `code` says why.',
  413: 'The request is too large.',
  500: 'The service failed. Its log says why.',
  503: 'Something that the service needs is unreachable.',
};

const SIGNED_CALL = {
  type: 'http',
  scheme: 'bearer',
  bearerFormat: 'acle-call+jwt',
  description:
    'An ES256 JWS by a pinned client key, good for one request. `aud` lists the thumbprint of ' +
    "the service's key, `path` is the route, and `body` is `sha256:` and the body's hash in hex. " +
    '`iat` is within 20 s of now, and `jti` is unique.',
};

const OPEN_ROUTES = {
  '/healthz': 'The process is serving.',
  '/readyz': 'It trusts the keys that it needs. If not, the status is 503.',
  '/keys': "The service's public keys as a JWKS, retired ones included.",
  '/openapi.json': 'This description.',
};

/** An OpenAPI 3.1 description, from the schemas that check the requests. */
export function describeService(name: ServiceName, routes: readonly ServiceRoute[]): JsonObject {
  const open = Object.entries(OPEN_ROUTES).map(([path, summary]): [string, Json] => {
    const responses = { 200: { description: summary, ...body(Type.Object({})) } };
    return [path, { get: { summary, security: [], responses } }];
  });
  const signed = routes.map((route): [string, Json] => [route.path, { post: operation(route) }]);
  return {
    openapi: '3.1.0',
    info: { title: `acle ${name}`, version: '1' },
    security: [{ signedCall: [] }],
    paths: Object.fromEntries([...signed, ...open]),
    components: { securitySchemes: { signedCall: SIGNED_CALL } },
  };
}

function operation({ summary, request, response }: ServiceRoute): JsonObject {
  const failures = Object.entries(FAILURES).map(([status, description]): [string, Json] => [
    status,
    { description, ...body(failureShape.schema) },
  ]);
  const done = { description: 'Done.', ...body(response.schema) };
  return {
    summary,
    requestBody: { required: true, ...body(request.schema) },
    responses: { 200: done, ...Object.fromEntries(failures) },
  };
}

function body(schema: TSchema): JsonObject {
  return { content: { 'application/json': { schema: parseJson(JSON.stringify(schema)) } } };
}
