import { Application, type Issuer } from '../lease/request.js';
import { type ServiceAccess, ServiceClient } from './client.js';
import { ISSUE } from './issuer-routes.js';

/** `acle issuer serve`, from the gate's side. Admission checks the lease's signature. */
export class RemoteIssuer implements Issuer {
  readonly #client: ServiceClient;

  constructor(access: ServiceAccess) {
    this.#client = new ServiceClient('Issuer', access);
  }

  async issue(application: Application): Promise<string> {
    return (await this.#client.call(ISSUE, application)).lease;
  }
}
