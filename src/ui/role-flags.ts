import type { Interfaces } from '@oclif/core';

import type { RoleSettings } from '../services/gate/role-settings.js';

/** Who plays each role for a gate. */
export const roleFlags = {};

export function roleSettingsIn(
  _flags: Partial<Interfaces.InferredFlags<typeof roleFlags>>,
): RoleSettings {
  return {};
}
