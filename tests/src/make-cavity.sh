#!/bin/sh
# Makes an OpenFOAM case in the directory $1, in two parts: a square box of fluid with a moving lid.
# It has $2 cells along a side, and runs for $3 steps of a millisecond. Only the last is written.
set -eu
export WM_PROJECT_DIR=/usr/share/openfoam
mkdir -p "$1/0" "$1/constant" "$1/system"
cd "$1"

# usage: write FILE CLASS < BODY
write() {
    { echo "FoamFile { version 2.0; format ascii; class $2; object ${1##*/}; }" && cat; } >"$1"
}

write system/blockMeshDict dictionary <<END
scale 0.25;
vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 0.1) (1 0 0.1) (1 1 0.1) (0 1 0.1));
blocks (hex (0 1 2 3 4 5 6 7) ($2 $2 1) simpleGrading (1 1 1));
edges ();
boundary (
    lid { type wall; faces ((3 7 6 2)); }
    walls { type wall; faces ((0 4 7 3) (2 6 5 1) (1 5 4 0)); }
    sides { type empty; faces ((0 3 2 1) (4 5 6 7)); }
);
END
write system/controlDict dictionary <<END
startFrom startTime; startTime 0; stopAt endTime; endTime ${3}e-3; deltaT 0.001;
writeControl timeStep; writeInterval $3; writeFormat ascii; writePrecision 17; timePrecision 6;
runTimeModifiable false;
END
write system/decomposeParDict dictionary <<END
numberOfSubdomains 2; method simple; coeffs { n (2 1 1); }
END
write system/fvSchemes dictionary <<END
ddtSchemes { default Euler; }
gradSchemes { default Gauss linear; }
divSchemes { default Gauss linear; }
laplacianSchemes { default Gauss linear orthogonal; }
interpolationSchemes { default linear; }
snGradSchemes { default orthogonal; }
END
write system/fvSolution dictionary <<END
solvers {
    "p.*" { solver PCG; preconditioner DIC; tolerance 1e-6; relTol 0; }
    U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-5; relTol 0; }
}
PISO { nCorrectors 2; pRefCell 0; pRefValue 0; }
END
write constant/transportProperties dictionary <<END
nu 0.025;
END
write 0/U volVectorField <<END
dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);
boundaryField {
    // The lid swings, so that the flow never settles and each step takes the solver as long.
    lid {
        type uniformFixedValue; value uniform (1 0 0);
        uniformValue { type sine; frequency 5; amplitude 1; scale (1 0 0); level (1 0 0); }
    }
    walls { type noSlip; } sides { type empty; }
}
END
write 0/p volScalarField <<END
dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;
boundaryField { lid { type zeroGradient; } walls { type zeroGradient; } sides { type empty; } }
END

blockMesh
decomposePar
