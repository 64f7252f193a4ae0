import { type Static, type TArray, type TOptional, type TString, Type } from '@sinclair/typebox';

import { closed } from '../../json/shape.js';

function list(description: string, pattern = '\\S'): TOptional<TArray<TString>> {
  return Type.Optional(Type.Array(Type.String({ pattern }), { description, minItems: 1 }));
}

/** RFC 6749 section 3.3, which also makes a scope safe inside a challenge header. */
const SCOPE = '^[\\x21\\x23-\\x5b\\x5d-\\x7e]+$';

/** `oauth:` in acle.yaml. An empty list is refused: it could mean "none" as well as "any". */
export const OauthSettings = closed(
  {
    issuer: Type.String({ description: "The provider's issuer, exactly as its tokens spell it." }),
    issuerAliases: list('Other `iss` values of the same provider and tenant.'),
    audiences: list("A token must name one of these. The default is the gate's URL."),
    clients: list('A token must be for one of these clients. The default is any.'),
    scopes: list('A token must hold all of these.', SCOPE),
    advertisedScopes: list('What clients are told to ask for. The default is `scopes`.', SCOPE),
    strictType: Type.Optional(Type.Boolean({ description: 'Accept only the typ `at+jwt`.' })),
    groupsClaim: Type.Optional(
      Type.String({ description: 'A claim name or JSON Pointer. The default is `groups`.' }),
    ),
    nameClaim: Type.Optional(
      Type.String({
        description: 'The claim name or JSON Pointer of a readable name, for the log.',
      }),
    ),
    tenantClaim: Type.Optional(
      Type.String({ description: 'A claim name or JSON Pointer. The default is `tid`.' }),
    ),
    clockSkewSeconds: Type.Optional(
      Type.Integer({ minimum: 0, maximum: 300, description: 'The default is 30.' }),
    ),
  },
  'The OAuth provider whose access tokens the gate accepts.',
);
export type OauthSettings = Static<typeof OauthSettings>;
