import { Type } from '@sinclair/typebox';

import { readYaml } from '../../config/yaml.js';
import { Shape } from '../../json/shape.js';
import { OauthSettings } from './settings.js';

const fileShape = new Shape(
  Type.Object({ format: Type.Optional(Type.Literal(1)), oauth: OauthSettings }),
);

/** The `oauth` section of a gate's acle.yaml. The rest of the file is the gate's to check. */
export async function readOauthSettings(path: string): Promise<OauthSettings> {
  return (await readYaml(path, 'configuration', fileShape)).value.oauth;
}
