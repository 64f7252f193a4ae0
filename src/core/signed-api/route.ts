import { type Static, type TSchema, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import type { Json, JsonObject } from '../json/json.js';
import { AnyObject, Shape } from '../json/shape.js';

export type ServiceName = 'Verifier' | 'Issuer';

/** One POST route. Server, client and OpenAPI description are all made from this. */
export class ServiceRoute<In extends TSchema = TSchema, Out extends TSchema = TSchema> {
  readonly request: Shape<In>;
  readonly response: Shape<Out>;

  constructor(
    readonly path: string,
    readonly summary: string,
    request: In,
    response: Out,
  ) {
    this.request = new Shape(request);
    this.response = new Shape(response);
  }

  servedBy(serve: (input: Static<In>) => Promise<Static<Out> & JsonObject>): Handler {
    return {
      route: this,
      serve: (input) => {
        if (this.request.matches(input)) return serve(input);
        const cause = `The request is malformed (${this.request.explain(input)}).`;
        throw new AcleError('protocol_mismatch', `${cause} Run one version of acle in every role.`);
      },
    };
  }
}

export interface Handler {
  readonly route: ServiceRoute;
  serve(input: Json): Promise<JsonObject>;
}

/** The body of every answer but a 200. */
export const failureShape = new Shape(
  Type.Object({ code: Type.String(), message: Type.String(), details: Type.Optional(AnyObject) }),
);
