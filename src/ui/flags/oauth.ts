import { Flags, type Interfaces } from '@oclif/core';
import { Type } from '@sinclair/typebox';

import { readYaml } from '../../core/config/yaml.js';
import { OauthSettings } from '../../core/identity/oauth/settings.js';
import { Shape } from '../../core/json/shape.js';

const list = { multiple: true, multipleNonGreedy: true, helpGroup: 'OAUTH' } as const;

/** The twins of `oauth:` in acle.yaml. */
export const oauthFlags = {
  'oauth-issuer': Flags.string({
    description: "Accept this OIDC provider's access tokens, and no others.",
    helpValue: 'URL',
    helpGroup: 'OAUTH',
  }),
  'oauth-audience': Flags.string({
    description: "A token must name one of these. The default is the gate's URL.",
    ...list,
  }),
  'oauth-client': Flags.string({ description: 'A token must be for one of these.', ...list }),
  'oauth-scope': Flags.string({ description: 'A token must hold all of these.', ...list }),
};

/** Only the settings that a flag gave, so that they can be laid over those of a file. */
export function oauthFrom(
  flags: Partial<Interfaces.InferredFlags<typeof oauthFlags>>,
): Partial<OauthSettings> {
  const { 'oauth-issuer': issuer, 'oauth-audience': audiences, 'oauth-client': clients } = flags;
  const scopes = flags['oauth-scope']?.flatMap((words) => words.split(' ')).filter(Boolean);
  return {
    ...(issuer !== undefined && { issuer }),
    ...(audiences && { audiences }),
    ...(clients && { clients }),
    ...(scopes && { scopes }),
  };
}

const fileShape = new Shape(
  Type.Object({ format: Type.Optional(Type.Literal(1)), oauth: OauthSettings }),
);

/** The `oauth` section of a gate's acle.yaml. The rest of the file is the gate's to check. */
export async function readOauthSettings(path: string): Promise<OauthSettings> {
  return (await readYaml(path, 'configuration', fileShape)).value.oauth;
}
