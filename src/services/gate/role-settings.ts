import { type Static, Type } from '@sinclair/typebox';

import { OauthSettings } from '../../core/identity/oauth/settings.js';

/** The part of a server's settings that says who plays each role. */
export const RoleSettings = Type.Partial(Type.Object({ oauth: OauthSettings }));
export type RoleSettings = Static<typeof RoleSettings>;

/** The same settings, with each relative path taken from `folder`. */
export function roleSettingsFrom(_folder: string, settings: RoleSettings): RoleSettings {
  return settings;
}
